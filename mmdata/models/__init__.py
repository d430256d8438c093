"""The model that trains: a language model, its vision tower and a mesh encoder."""
