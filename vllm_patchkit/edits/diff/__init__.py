"""The diff edit: what a unified or git diff does to a tree. See docs/diffs.md.

`edit` has the class. A diff passes through these modules in order:

    parser    turns its text into the Hunk and FileDiff of `values`
    paths     works out which installed file each name means
    applying  checks that each of those has a place in the tree
    commits   creates, deletes, moves and edits those files, commit by commit
    hunks     places the hunks of one file

`hunks` has four helpers: `matching` searches, `headings` says under which definition a hunk must
stay, `evidence` whether its result is really there, and `messages` why it has no place.

`writing` goes the other way, from changed files to a diff, with the line comparison of `comparing`.
"""

from vllm_patchkit.edits.diff.edit import USUAL_ROOTS, Diff
from vllm_patchkit.edits.diff.parser import LARGEST_DIFF

__all__ = ["LARGEST_DIFF", "USUAL_ROOTS", "Diff"]
