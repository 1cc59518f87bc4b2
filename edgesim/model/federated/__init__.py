"""Federated rounds as SimPy processes."""
