"""The HTTP API over the service: routes, access, limits and metrics."""
