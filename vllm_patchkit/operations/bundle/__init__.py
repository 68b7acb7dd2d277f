"""Writes bundles: one bash script that carries all that it needs. `hook` is what runs in it."""
