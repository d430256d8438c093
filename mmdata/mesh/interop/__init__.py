"""Convert meshes to and from trimesh, PyVista and VTK."""
