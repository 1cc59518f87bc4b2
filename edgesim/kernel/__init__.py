"""The data plane: links, caches and counters, compiled by Numba. `engine.Engine` is its facade."""
