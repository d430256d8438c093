"""Opening and verifying a store."""
