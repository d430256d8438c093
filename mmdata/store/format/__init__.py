"""The files of a store, and how a sample is encoded in them."""
