"""The network elements that SimPy processes control."""
