"""The kinds of edit: rewrite, diff, overlay and removal. None writes or downloads anything.

Each kind is one subclass of `model.edit.Edit`, and `kinds` lists them. `editor` runs the edits of a
selection, and `checks` judges what a whole patch has made of each file.
"""
