"""Output directories: locks, manifests, atomic replacement and archives."""
