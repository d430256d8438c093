"""The *_dataset functions, one for each kind of dataset."""
