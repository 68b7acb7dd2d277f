"""An image maintainer's operations: verify, pin and report. None writes to its target."""
