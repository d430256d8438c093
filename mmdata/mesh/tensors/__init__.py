"""A mesh as a plain tuple of tensors, and the helpers that every algorithm shares."""
