"""Python source as all kinds of edit read it, with `ast` and `tokenize`.

Start at `source`, the one model of a file. `duplicates` and `dead_code` judge what an edit made.
"""
