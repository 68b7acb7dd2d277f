from vllm_patchkit.authoring.derive import derive
from vllm_patchkit.edits import rewrite


def replayed(edits, data):
    """The edits in order, each with the others as its neighbours, as the planner makes them."""
    for edit in edits:
        rewrite.validate(edit)
        data = rewrite.apply(edit, data, [other for other in edits if other is not edit])
    return data


def derived(before, after, path="m.py"):
    """The rewrites, once they are shown to give `after` and to leave it alone."""
    before, after = (text.encode() if isinstance(text, str) else text for text in (before, after))
    edits = derive(path, before, after)
    if edits is not None:
        assert replayed(edits, before) == after
        for edit in edits:
            assert rewrite.apply(edit, after, [e for e in edits if e is not edit]) == after
    return edits
