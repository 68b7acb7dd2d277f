"""The action `insert_before`."""

from vllm_patchkit.edits.rewrite.actions.insert_after import InsertAfter


class InsertBefore(InsertAfter):
    """Adds statements before the statement that has a match, and before the comments above it."""

    after = False


ACTION = InsertBefore
