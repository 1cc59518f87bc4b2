"""Runs forecasters over load series one step at a time, and scores them."""
