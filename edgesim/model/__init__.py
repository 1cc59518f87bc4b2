"""The SimPy model of one run."""
