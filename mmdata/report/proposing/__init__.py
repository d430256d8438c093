"""The config that `inspect` proposes for a file of rows or a folder of classes."""
