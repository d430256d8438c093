"""Rows from files, folders, the Hub and `datasets` objects."""
