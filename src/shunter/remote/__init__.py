"""The HTTP client for Python programs."""
