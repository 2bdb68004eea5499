"""Writes a trained head with its network as one thing that needs no imageshards."""
