"""Workloads that a user's `WorkloadGenerator` produces."""
