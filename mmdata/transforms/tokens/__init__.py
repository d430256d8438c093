"""The model transform, which turns messages into tokens, a loss mask and pixels."""
