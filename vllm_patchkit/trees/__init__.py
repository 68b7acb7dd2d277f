"""Read-only views of a site-packages, behind the one protocol in `base`."""
