"""The files and the output of Slurm."""
