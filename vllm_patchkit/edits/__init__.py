"""The four kinds of edit: rewrite, diff, overlay and removal. None writes or downloads anything.

Start at `editor`, which hands each edit to the module of its kind.
"""
