"""Finding a mesh file on disk, at a URL or in an archive."""
