"""The network, and the one cache of what came from it."""
