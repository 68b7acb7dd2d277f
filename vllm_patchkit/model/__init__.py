"""Plain values: patches, manifests, options, results and the names of builds."""
