"""The stores that a config builds or opens."""
