"""What runs inside a bundle, in the container. `bundle` writes the file that carries it."""
