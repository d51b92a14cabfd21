"""The service's state on disk, in SQLite."""
