"""How Slurm writes things, for the back end and for the readers of its files."""
