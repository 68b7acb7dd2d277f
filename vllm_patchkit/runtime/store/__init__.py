"""The only code that writes to a target. docs/state.md describes what it stores.

Start at `access`: `preview` plans and `converge` plans and writes.
"""
