"""What differs between families of models: their image inputs, and their positions in packs."""
