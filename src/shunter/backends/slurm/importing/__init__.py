"""What `shunter import slurm` collects from a site, and how it is written down."""
