"""Datasets of samples, and the collator that batches them."""
