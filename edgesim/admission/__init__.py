"""The built-in admission policies."""
