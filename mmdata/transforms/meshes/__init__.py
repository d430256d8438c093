"""Mesh transforms, which turn a mesh into another mesh, text or images."""
