"""All that mmdata knows about kinds of model: their image inputs, their parts, and their packs."""
