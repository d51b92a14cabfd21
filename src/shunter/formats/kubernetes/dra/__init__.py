"""Dynamic resource allocation, as in `resource.k8s.io/v1`."""
