"""Utilities that depend on no other edgesim package."""
