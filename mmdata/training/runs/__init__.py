"""Trained weights on disk, and using them again."""
