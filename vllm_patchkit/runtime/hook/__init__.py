"""A run in the container: a bundle's start and course, chained scripts, and the start of CMD."""
