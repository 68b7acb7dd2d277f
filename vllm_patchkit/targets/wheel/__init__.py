"""Wheels as targets. `archive` reads any wheel's zip, and `published` opens one on a server.

For that, `settings` says which indexes to ask, `pages` reads them, and `choice` picks a wheel.
`remote_wheel` reads that wheel by the ranges that `remote_file` fetches.
"""
