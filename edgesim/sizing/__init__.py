"""Searches for the minimum cache size or link rate that meets a set of targets."""
