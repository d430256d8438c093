"""What the readers of mesh formats share."""
