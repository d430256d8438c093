"""Messages and their loss masks."""
