"""Draw random points from a mesh."""
