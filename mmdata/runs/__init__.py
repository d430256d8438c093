"""Saved runs: writing them, loading them and asking them."""
