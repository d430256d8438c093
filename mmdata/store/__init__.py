"""Prepared samples on disk."""
