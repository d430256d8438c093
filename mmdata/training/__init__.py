"""Fine-tuning from a config, on transformers' Trainer, and the demo."""
