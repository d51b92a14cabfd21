"""What policies and reports must measure alike."""

SHORTEST_FOR_SLOWDOWN_S = 600.0
"""A shorter job counts as this long, or a moment's wait would look like starvation."""
