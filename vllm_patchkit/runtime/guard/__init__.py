"""The guard: `in_server` runs in the server's Python, and `files` and `starters` put it there."""
