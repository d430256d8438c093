"""glTF 2 files."""
