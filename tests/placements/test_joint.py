"""The `joint` placement, against a plain greedy search and a theoretical bound."""

import itertools
import math

import numpy as np
import pytest

import edgesim
from edgesim.placements.femtocaching import select_copies
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_simulation,
    create_trace_scenario,
)


class RandomTablePredictor(edgesim.Predictor):
    def __init__(self, seed):
        self.table = np.random.default_rng(seed).random((4, 12)) ** 3

    def observe(self, period):
        self.ids = period.catalogue.ids.astype(int)

    def predict(self):
        return self.table[:, self.ids]


@pytest.mark.parametrize("seed", range(4))
def test_joint_matches_naive_greedy_search(seed):
    neighbours, table = [[1, 2, 3], [0, 2], [0, 1, 3], [0, 2]], RandomTablePredictor(seed).table

    def compute_value(copies):
        return sum(
            table[cell, item]
            * max(
                (cell, item) in copies,
                0.6 * any((other, item) in copies for other in neighbours[cell]),
            )
            for cell, item in itertools.product(range(4), range(12))
        )

    copies = set()
    while len(copies) < 16:
        open_cells = [
            cell for cell in range(4) if sum(copy_cell == cell for copy_cell, _ in copies) < 4
        ]
        copies.add(
            max(
                itertools.product(open_cells, range(12)),
                key=lambda pair: compute_value(copies | {pair}),
            )
        )
    policy = {
        "use": RandomTablePredictor,
        "seed": seed,
        "placement": {"use": "joint", "worth": 0.6},
    }
    config = {"network": {"neighbours": True}, "period": "20 s", "duration": "30 s"}
    # The wipe removes the bonus for cached items.
    config["events"] = [{"kind": "wipe", "at": "19 s"}]
    run = create_simulation(
        create_trace_scenario(
            create_requests(range(12), cell=[0, 1, 2, 3] * 3), [policy], "4 items", **config
        )
    )
    run.run()
    ids = run.workload.create_stream(0).items.ids.astype(int)
    cached = run.engine.list_contents()
    assert {(cell, item) for cell in range(4) for item in ids[cached[cell]]} == copies


@pytest.mark.parametrize("seed", range(5))
def test_selection_matches_naive_greedy_search_with_sizes_ties_and_partial_candidates(seed):
    rng, cell_count, item_count = np.random.default_rng(seed), 12, 9
    is_candidate = rng.random((cell_count, item_count)) < 0.8
    requests = rng.integers(4, size=is_candidate.shape) * is_candidate * 1.0
    serves = (rng.random((cell_count, cell_count)) < 0.3) & ~np.eye(cell_count, dtype=bool)
    weights, capacities = 2 ** rng.integers(3, size=item_count), rng.integers(8, size=cell_count)
    multipliers = rng.choice([1, 1.25], is_candidate.shape)
    candidates = [*map(np.flatnonzero, is_candidate)]
    actual = select_copies(
        candidates=candidates,
        expected_requests=[*map(np.take, requests, candidates, strict=True)],
        gain_multipliers=[*map(np.take, multipliers, candidates, strict=True)],
        served_cells=[*map(np.flatnonzero, serves)],
        capacities=capacities.tolist(),
        get_weights=weights.take,
        neighbour_worth=0.5,
    )
    expected, coverage = [[] for _ in capacities], np.zeros(requests.shape)
    while True:
        gains = requests * (1 - coverage) + 0.5 * serves @ (requests * (coverage == 0))
        gains *= multipliers / weights * (is_candidate & (weights <= capacities[:, None]))
        if not gains.any():
            break
        item, cell = divmod(gains.T.argmax(), cell_count)
        expected[cell].append(item)
        coverage[:, item] = np.maximum(coverage[:, item], 0.5 * serves[cell])
        coverage[cell, item], is_candidate[cell, item] = 1, False
        capacities[cell] -= weights[item]
    assert [items.tolist() for items in actual] == expected


def test_joint_approaches_pooled_cache_bound():
    joint = {"use": "ideal", "placement": {"use": "joint", "worth": 1}}
    config = SMALL_ZIPF_SCENARIO | {
        "replications": 1,
        "duration": "5 h",
        "period": "1 h",
        "policies": [joint],
    }
    run = edgesim.run(config, set={"network.neighbours": True}).iloc[0]
    popularity = np.arange(1, 301) ** -0.8
    bound = popularity[:60].sum() / popularity.sum()
    assert math.isclose(run.hit_ratio + run.neighbour_hit_ratio, bound, abs_tol=0.01)
