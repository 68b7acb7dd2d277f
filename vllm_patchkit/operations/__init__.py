"""One module or folder for each command, named after it. Each returns its own result.

They share `planning`, the way from a target to a plan and a report. `setup_script` checks a
recipe's script for `verify` and `report`, and `markdown` escapes text for both. `user_script`
reads a script for `bundle` and `new`.
"""
