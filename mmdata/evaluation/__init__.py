"""Answering and scoring held-out rows."""
