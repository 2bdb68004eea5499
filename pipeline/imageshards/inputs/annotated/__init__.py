"""Layouts of boxes and masks, one to a file."""
