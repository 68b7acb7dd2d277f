"""All that a frozen bundle carries: errors, trees, the store, receipts and the plain-text report.

A frozen bundle compiles these modules at every job start, on whichever Python the image has. So
they import nothing outside this folder and the standard library, and do without the modules that
are slow to load: dataclasses, pathlib and typing. That is why they set their own TYPE_CHECKING, and
why a module that most runs do not need is imported inside the function that uses it.
"""
