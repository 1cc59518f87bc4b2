"""Replay of a trace through one cache."""
