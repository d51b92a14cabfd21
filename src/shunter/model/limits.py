"""How large a cluster or a time may be, whether it comes from a file or from a live site."""

MAX_NODES = 100_000
"""In a cluster, in a job, and from one host list."""
MAX_DEVICES = 1_000_000
MAX_ARGUMENTS = 4096
MAX_NAME_CHARACTERS = 253
"""For a node, a kind or a switch."""
MAX_UPLINKS = 1024
"""Of one leaf or one spine."""
MAX_LINKS = 1_000_000
"""Between the switches of a fabric."""
MAX_SECONDS = 1e11
"""About 3,000 years, so that Unix times in milliseconds are refused and not misread."""
