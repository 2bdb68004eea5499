"""Acting on findings: the questions that they put, what becomes of each image, and the files that say so."""
