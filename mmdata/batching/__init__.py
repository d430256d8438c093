"""Samples to batches: collators, packing and the sampler."""
