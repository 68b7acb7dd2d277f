"""The code that runs inside a script's own processes: import hooks, and stubs of programs.

This folder is copied into the workspace under another name. So its modules use the standard
library only, and import each other by relative names.
"""
