"""A read-only page over the service. Its views are made here, and a small script swaps them in."""
