"""The samples that a run trains on: their stores, cached features, checks and batches."""
