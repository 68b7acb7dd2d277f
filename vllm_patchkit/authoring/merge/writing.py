"""Turns steps into the bytes of a file, with conflict markers, and into changes for the report."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.authoring.merge import checks
from vllm_patchkit.authoring.merge.git import LABELS, merge_text
from vllm_patchkit.authoring.merge.text_file import TextFile, encode
from vllm_patchkit.authoring.merge.values import Lines, MergedChange, MergeStep
from vllm_patchkit.edits.diff.writing import excerpt_diff

_MOST_DIFF_LINES = 40
_MOST_SUSPECTS = 30  # finding the step that breaks a file compiles the file once for each step


def write(new: TextFile, steps: list[MergeStep]) -> bytes:
    """The file after the steps, with markers for each conflict."""
    lines: list[str] = []
    position = 0
    for group in _groups(steps):
        start, stop = group[0].new.start, max(step.new.stop for step in group)
        lines += new.lines[position:start]
        position = stop
        if group[0].outcome == "conflict":
            lines += _marked(new, new.lines[start:stop], group)
        else:
            lines += group[0].result
    return encode(lines + new.lines[position:])


def checked(new: TextFile, steps: list[MergeStep], allowed: set[object]) -> list[MergeStep]:
    """The steps for one file. Those that overlap, or would break the file, become conflicts.

    `allowed` is what the patch itself repeats.
    """
    overlapping = [step for group in _groups(steps) if len(group) > 1 for step in group]
    steps = _refuse(steps, overlapping, "it lands on the same lines as another change")
    clean = [step for step in steps if step.outcome in ("unchanged", "merged")]
    # A change may need its conflicting neighbour to compile.
    must_compile = all(step.outcome != "conflict" for step in steps)

    def fault(some: list[MergeStep]) -> str:
        merged = TextFile(new.path, write(new, some))
        return checks.fault(merged, new, allowed, must_compile)

    if not clean or not (reason := fault(clean)):
        return steps
    suspects = []
    if len(clean) <= _MOST_SUSPECTS:
        suspects = [step for step in clean if not fault([s for s in clean if s is not step])]
    return _refuse(steps, suspects or clean, reason)


def compared_with_git(
    base: TextFile, patched: TextFile, new: TextFile, steps: list[MergeStep]
) -> list[MergeStep]:
    """One file's steps, or conflicts if git merges the same three files to other code."""
    if any(step.outcome == "conflict" or step.new_file != new.path for step in steps):
        return steps
    data = merge_text(encode(base.lines), encode(patched.lines), encode(new.lines))
    if data is None:
        return steps
    by_git = TextFile(new.path, data)
    if by_git.has_same_code(TextFile(new.path, write(new, steps))):
        return steps
    if checks.fault(by_git, new, checks.repeated_on_purpose(base, patched), must_compile=True):
        return steps  # Git has added again what upstream has in another place.
    return _refuse(steps, steps, "the lines repeat, so that the change fits in more than one way")


def changes_of(step: MergeStep) -> Iterator[MergedChange]:
    """One change for each hunk of the step."""
    patch_diff = upstream_diff = ""
    if step.outcome == "conflict":
        patch_diff = _short_diff(step.base, Lines(step.base.start, step.patched))
        upstream_diff = _short_diff(step.base, step.new)
    for hunk in step.hunks:
        change = MergedChange(step.file, hunk.start + 1, step.outcome, step.detail, step.new_file)
        yield change._replace(
            patch_diff=patch_diff, upstream_diff=upstream_diff, is_neutral=step.is_neutral
        )


def _short_diff(old: Lines, new: Lines) -> str:
    """The change as unified hunks, cut short if it is long."""
    before, after = ([encode([line]) for line in side.lines] for side in (old, new))
    diff = excerpt_diff(before, after, (old.start, new.start), context=2)
    lines = [line.decode(errors="replace") for line in diff.splitlines()]
    if len(lines) > _MOST_DIFF_LINES:
        lines[_MOST_DIFF_LINES:] = [f"... and {len(lines) - _MOST_DIFF_LINES} more lines"]
    return "".join(f"{line}\n" for line in lines)


def _refuse(steps: list[MergeStep], wrong: list[MergeStep], reason: str) -> list[MergeStep]:
    """The steps, with the wrong ones as conflicts. The `reason` is about the merged file alone."""
    result = []
    for step in steps:
        if step.outcome != "conflict" and step in wrong:
            step = step.refused(reason, is_neutral=True)
        result.append(step)
    return result


def _groups(steps: list[MergeStep]) -> list[list[MergeStep]]:
    """The steps that write, in the file's order. Those that overlap are in one list."""
    groups: list[list[MergeStep]] = []
    stop = 0
    writing = [step for step in steps if step.outcome != "upstream"]
    for step in sorted(writing, key=lambda step: (step.new.start, step.new.stop)):
        is_same_gap = bool(groups) and not step.new.lines and step.new == groups[-1][-1].new
        if groups and (step.new.start < stop or is_same_gap):
            groups[-1].append(step)
        else:
            groups.append([step])
        stop = max(stop, step.new.stop)
    return groups


def _marked(new: TextFile, lines: list[str], group: list[MergeStep]) -> list[str]:
    """One conflict in git's diff3 style, for a group of steps over these lines of upstream's."""
    old: list[str] = []
    patched: list[str] = []
    for step in sorted(group, key=lambda step: (step.file, step.hunks)):
        old += step.base.lines
        patched += step.patched
    new_label, old_label, patch_label = LABELS
    return [
        f"<<<<<<< {new_label}{new.newline}",
        *lines,
        f"||||||| {old_label}{new.newline}",
        *old,
        f"======={new.newline}",
        *patched,
        f">>>>>>> {patch_label}{new.newline}",
    ]
