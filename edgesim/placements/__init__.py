"""The built-in placements."""
