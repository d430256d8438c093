"""Message transforms, which turn a row into messages."""
