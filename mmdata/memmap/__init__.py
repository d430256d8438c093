"""Tensor trees on disk. Only this package knows their file layout."""
