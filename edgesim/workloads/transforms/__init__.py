"""Transforms of a base workload by sites, mobility, user groups and demand events."""
