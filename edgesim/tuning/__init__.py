"""The search of `tune`: settings are chosen on one span and scored on a later one."""
