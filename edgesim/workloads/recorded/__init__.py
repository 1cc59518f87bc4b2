"""Workload kinds that replay recorded requests."""
