"""The kinds of edit. Each is pure: bytes in, bytes out."""
