"""Keep some of a mesh's points or cells."""
