"""The points of a parameter sweep."""
