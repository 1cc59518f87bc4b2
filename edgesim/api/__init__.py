"""The user operations, which the command line and `edgesim` expose."""
