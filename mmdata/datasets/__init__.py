"""The pipeline from row to sample, datasets over rows, and wrappers of other datasets."""
