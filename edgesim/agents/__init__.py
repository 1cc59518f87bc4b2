"""Reinforcement learning: a Gymnasium environment, and trained agents as policies."""
