"""Run launches as Slurm jobs."""
