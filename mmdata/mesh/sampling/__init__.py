"""Draw random points and cells from a mesh."""
