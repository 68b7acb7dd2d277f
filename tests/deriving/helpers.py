from vllm_patchkit.edits import rewrite


def replayed(edits, data):
    """The edits in order, each with the others as its neighbours, as the planner makes them."""
    for edit in edits:
        rewrite.validate(edit)
        data = rewrite.apply(edit, data, [other for other in edits if other is not edit])
    return data
