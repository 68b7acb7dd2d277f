"""The one planner: from a tree and a catalog to the patches' states and the new bytes.

`selection` chooses the patches, and `plan` judges them. Nothing here writes or downloads.
"""
