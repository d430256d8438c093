"""Readers of users' files: rows, images and meshes."""
