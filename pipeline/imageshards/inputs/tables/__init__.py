"""Files whose rows name images: manifests, JSON and spreadsheets, and what their columns mean."""
