"""Readers of request traces, which `run` and `replay` share."""
