"""Values: patches and their keys, edits, manifests, options, results and the names of builds."""
