"""Meshes and the algorithms on them."""
