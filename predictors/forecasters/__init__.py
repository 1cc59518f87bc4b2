"""The built-in traffic forecasters."""
