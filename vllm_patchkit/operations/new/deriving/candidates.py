"""Rewrites that may make a change, the most durable first. The search finds out which do."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.model.patches import Rewrite
from vllm_patchkit.operations.new.deriving import additions, replacements
from vllm_patchkit.operations.new.deriving.change import Change, Site

# The statements above and below a change that its `find` takes in.
_CONTEXTS = ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0))
_ENCLOSING_BLOCKS = 3


def candidates(change: Change) -> Iterator[Rewrite]:
    seen: set[Rewrite] = set()
    for site in change.sites()[:_ENCLOSING_BLOCKS]:
        for edit in _at(change, site):
            if edit not in seen:
                seen.add(edit)
                yield edit


def _at(change: Change, site: Site) -> Iterator[Rewrite]:
    if len(site.removed) == len(site.added) == 1:
        parts = change.changed_parts(site.removed[0], site.added[0])
        yield from additions.of_entry(change, *parts[0])
        yield from replacements.of_expressions(change, parts)
    elif site.added and not site.removed:
        yield from additions.of_statements(change, site)
    elif site.removed and not site.added:
        yield from replacements.deletions(change, site)
    for context in _CONTEXTS:
        if (wider := site.widened(*context)) and wider.removed and wider.added:
            yield from replacements.of_statements(change, wider)
