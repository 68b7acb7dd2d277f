"""Makes edits on libcst's nodes, and prints them. Start at `draft`.

libcst takes long to import, so only a run that has an edit to make imports this folder.
"""
