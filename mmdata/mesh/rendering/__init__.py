"""Render meshes as images, with no display or GL."""
