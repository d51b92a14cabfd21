"""Slurm's accounting records, as `sacct` prints them."""
