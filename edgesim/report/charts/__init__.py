"""Matplotlib charts of results."""
