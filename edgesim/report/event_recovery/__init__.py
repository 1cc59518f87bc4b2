"""Recovery times after events."""
