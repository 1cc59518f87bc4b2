"""The package's version. setup.cfg reads it without importing the package."""

VERSION = "0.3.0"
