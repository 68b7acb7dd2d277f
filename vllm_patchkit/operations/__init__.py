"""One module or folder for each command. Each takes values and returns its own result."""
