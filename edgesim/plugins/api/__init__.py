"""The classes that plug-ins extend, the data that they receive, and their utilities."""
