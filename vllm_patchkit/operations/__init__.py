"""One module or folder for each command, named after it. Each returns its own result.

They share `planning`, which plans on a target and makes the report, and `sources`, which opens a
TARGET. `setup_script` checks a recipe's script for `verify` and `report`, and `markdown` escapes
text for both. `user_script` reads a script for `bundle`, `submit` and `new`.
"""
