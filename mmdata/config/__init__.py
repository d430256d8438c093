"""Reading and checking a config, and building the data that it describes."""
