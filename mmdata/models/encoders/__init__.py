"""Mesh encoders, and their projector into the language model."""
