"""Parsers for input tables, traces and load series."""
