"""What callers read of the live state."""
