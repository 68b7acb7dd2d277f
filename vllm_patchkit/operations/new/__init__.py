"""Makes a patch from a diff, a pull request, edits by hand or an old script."""
