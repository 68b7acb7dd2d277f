"""The only code that writes to a target. docs/state.md describes what it stores.

Frozen bundles carry this package, so it uses the standard library alone and avoids the modules
that are slow to import: dataclasses, pathlib and typing.
"""
