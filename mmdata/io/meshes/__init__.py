"""Mesh files. Each format's reader turns a `Source` into a `Geometry`, and `read` makes the `Mesh`."""
