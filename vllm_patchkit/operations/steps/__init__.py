"""The steps of patches, which every command plans and only `apply` and a bundle run.

planning.py      which steps are still to do, and the target as they will leave it
running.py       runs them, once for a root
installing.py    the call of pip or uv, and the check of what it has left

Only a run with steps loads this folder.
"""
