"""Say what a rewrite does to a source in one line."""

import pytest

from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.rewrite import Action, Rewrite
from vllm_patchkit.runtime.errors import ConflictError


def edit(find=None, *, inside=None, count=1, **action):
    ((name, code),) = action.items()
    return Rewrite("m.py", Action(name), code, find, inside, count)


def as_bytes(source):
    return source if isinstance(source, bytes) else source.encode()


def changes(rule, before, after):
    """The edit applies and gives `after`."""
    before, after = as_bytes(before), as_bytes(after)
    rewrite.validate(rule)
    assert not rewrite.is_present(rule, before)
    assert rewrite.apply(rule, before) == after


def changes_once(rule, before, after):
    changes(rule, before, after)
    leaves_alone(rule, after)


def leaves_alone(rule, source):
    source = as_bytes(source)
    rewrite.validate(rule)
    assert rewrite.is_present(rule, source)
    assert rewrite.apply(rule, source) is source


def conflicts(rule, source, saying):
    rewrite.validate(rule)
    with pytest.raises(ConflictError) as caught:
        rewrite.apply(rule, as_bytes(source))
    (problem,) = caught.value.problems
    assert saying in str(problem)
    assert problem.file == "m.py"
    return problem
