"""Execution of runs in this process, in workers or on a cluster."""
