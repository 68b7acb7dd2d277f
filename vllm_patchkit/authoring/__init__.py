"""What runs only on a laptop, to write a patch: deriving, merging, converting old scripts."""
