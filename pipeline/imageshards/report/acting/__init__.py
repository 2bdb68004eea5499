"""Acting on findings: what each changes, and the cleaned manifest that results."""
