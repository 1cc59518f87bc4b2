"""The plug-in API, and the registry, loading and validation of plug-ins."""
