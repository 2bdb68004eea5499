"""A linear head on a data set's embeddings: fitting it, predicting with it and exporting it."""
