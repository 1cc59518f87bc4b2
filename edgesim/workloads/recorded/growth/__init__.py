"""Synthetic requests that extend a trace to more users, and the check of their accuracy."""
