"""From a lab's bare servers to one Slurm cluster."""
