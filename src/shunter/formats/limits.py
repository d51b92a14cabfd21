"""How much input the readers accept. Each limit is well above real use.

Those on times and on a cluster's size are in `model.limits`.
"""

MAX_FILE_BYTES = 256 * 2**20
"""After decompression."""
MAX_ROWS = 5_000_000
MAX_LINE_CHARACTERS = 100_000
MAX_LINES_ABOVE_HEADER = 200

MAX_SACCT_BYTES = 16 * 2**30
"""It is read a piece at a time. A job takes about 300 bytes as text, and 5,000 or more as JSON."""
MAX_SACCT_COMPRESSION = 200
"""How many times 64 KiB of it may shrink under gzip. Records differ, if only in their ids."""
MAX_SACCT_LINES = 25_000_000
"""Most may be steps."""
MAX_SACCT_JOB_CHARACTERS = 64 * 2**20
"""Of one job in JSON, with its steps."""
MAX_UNEXPANDED_TASKS = 500_000
"""Of all the arrays in a log that stand on one line each."""

MAX_JSON_BYTES = 32 * 2**20
MAX_JSON_VALUES = 8_000_000
"""A Kubernetes node has about 400."""
MAX_YAML_BYTES = 4 * 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 500_000
"""With every alias expanded."""

MAX_SLURM_CONF_BYTES = 8 * 2**20
MAX_SLURM_CONF_LINES = 200_000
MAX_SLURM_CONF_NAMES = 1_000_000
"""From all the host lists of one site's files."""
MAX_INCLUDES = 1000
MAX_INCLUDE_DEPTH = 16

MIN_GBPS = 0.001
MAX_GBPS = 100_000.0
MAX_PHASES = 64
MIN_ITERATION_MS = 0.001

MAX_NUMBER = 1e15
"""Whole numbers up to here are exact as floats."""
