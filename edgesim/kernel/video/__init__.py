"""Adaptive video: players, their bitrate rules, and the segments that they request."""
