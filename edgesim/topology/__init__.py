"""Resolves a scenario's core graph, links, neighbours and events."""
