"""Named random number streams, each a function of the seed, the replication and its name only."""

import hashlib

import numpy as np


def create_rng(seed: int, replication: int, name: str) -> np.random.Generator:
    # Hashed, so that a plug-in cannot recover the workload's seed from its own generator.
    digest = hashlib.sha256(f"{seed}/{replication}/{name}".encode()).digest()
    return np.random.Generator(np.random.SFC64(int.from_bytes(digest)))


def is_rng_used(rng: np.random.Generator) -> bool:
    """Return whether `rng`, which `create_rng` created, has drawn a number or spawned a child."""
    sequence = rng.bit_generator.seed_seq
    assert isinstance(sequence, np.random.SeedSequence)
    initial, current = np.random.SFC64(sequence).state, rng.bit_generator.state
    has_drawn = not np.array_equal(initial["state"]["state"], current["state"]["state"])
    return has_drawn or sequence.n_children_spawned > 0
