"""What a run minimises. Each objective has its collator, its loss and what it logs."""
