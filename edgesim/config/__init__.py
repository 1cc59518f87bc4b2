"""The schema of a scenario, and its loading and validation."""
