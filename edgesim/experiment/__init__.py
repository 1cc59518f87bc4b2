"""Prepares a scenario, and runs each of its policies and replications at every sweep point."""
