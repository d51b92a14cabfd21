"""The commands that call a service. They must start quickly."""
