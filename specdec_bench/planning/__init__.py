"""Turn cells into jobs, baselines and launches."""
