"""Telling whether code, values and files are what they were."""
