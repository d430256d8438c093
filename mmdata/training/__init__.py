"""Fine-tuning: the config, the model with its mesh encoder, the trainer, evaluation and the demo."""
