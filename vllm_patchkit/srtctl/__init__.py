"""All that patchkit knows of srtctl: its recipes, its command line and its logs."""
