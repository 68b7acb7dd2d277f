"""The only code that writes to a target. docs/formats.md describes what it stores.

Start at `access`: `preview` plans and `converge` plans and writes.
"""
