"""The quick way to see that a diff's lines survive never passes what the full comparison fails."""

import random

from tests.support.effort import cases
from vllm_patchkit.edits.diff.survival import lines_survive, untouched_steps
from vllm_patchkit.runtime.files import File


def test_an_untouched_step_survives():
    seen = set()
    for seed in range(cases(200, long=5000)):
        chance = random.Random(seed)
        lines = [b"line %d\n" % number for number in range(60)]
        versions = [File(b"".join(lines))]
        for step in range(5):
            for hunk in range(2):
                start = chance.randrange(len(lines))
                added = [
                    b"new %d %d %d\n" % (step, hunk, row) for row in range(chance.randrange(9))
                ]
                lines[start : start + chance.randrange(4)] = added
            versions.append(File(b"".join(lines)))
        untouched = untouched_steps(versions)
        for step in range(4):
            survives = lines_survive(versions[step], versions[step + 1], versions[-1])
            seen.add((step in untouched, survives))
    assert seen == {(True, True), (False, True), (False, False)}
