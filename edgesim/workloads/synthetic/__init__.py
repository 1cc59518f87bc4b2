"""Workload kinds that generate their requests from a statistical model."""
