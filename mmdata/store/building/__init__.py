"""`prepare`: deciding what to build, building it in tasks, and committing it."""
