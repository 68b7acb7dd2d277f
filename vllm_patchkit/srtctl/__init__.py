"""All that patchkit knows of srtctl: its recipes, its command line, its logs and its Slurm jobs."""
