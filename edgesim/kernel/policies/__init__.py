"""Eviction policies, each implemented from its published description.

To add one, write a module that defines `ALGORITHM` (see `algorithm.EvictionAlgorithm`), and add a
row to `table.KERNEL_POLICIES`. `queues` and `priority_heap` are shared data structures.
"""
