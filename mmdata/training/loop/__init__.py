"""What is fitted around Trainer's loop: batches, ranks, checkpoints and the log."""
