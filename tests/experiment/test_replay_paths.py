"""Each faster path of `replay` gives exactly the results of the kernel's caches."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.experiment.trace_replay import dense_caches, lru_curve
from tests.support.helpers import create_requests, expect_input_error

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

POLICIES = ["fifo", "lru", "slru", "sieve", "none", {"use": "slru", "protected": 0.2, "name": "s"}]
CAPACITIES = [
    *(f"{count} items" for count in (0, 1, 2, 7, 30, 200)),
    *(f"{size} B" for size in (0, 1, 5, 9, 10, 11, 17, 39, 40, 41, 100, 100, 300, 10_000)),
]


def draw_trace(seed, **choices):
    """Return requests for items of 0 to 40 bytes, and a column with each of `choices`."""
    rng = np.random.default_rng(seed)
    items = (90 * rng.random(4000) ** 2).astype(int)
    sizes = rng.choice([0, 1, 2, 3, 9, 10, 40], 90)[items]
    columns = {name: rng.choice(values, len(items)) for name, values in choices.items()}
    return create_requests(items, size=sizes, **columns)


def replay_in_kernel(monkeypatch, *arguments, **options):
    monkeypatch.setattr(dense_caches, "is_supported", lambda *_: False)
    monkeypatch.setattr(lru_curve, "group_capacities", lambda *_: [])
    return edgesim.replay(*arguments, **options)


@pytest.mark.parametrize("warmup", [0, 777])
def test_plain_reads_match_the_kernel(monkeypatch, warmup):
    arguments = draw_trace(warmup, cacheable=[1] * 9 + [0]), POLICIES, CAPACITIES
    results = edgesim.replay(*arguments, warmup=warmup, jobs=3)
    pd.testing.assert_frame_equal(results, replay_in_kernel(monkeypatch, *arguments, warmup=warmup))


@pytest.mark.parametrize(
    ("choices", "options", "pass_count"),
    [
        ({}, {}, 3),  # In items; from 10 to 39 bytes; and from 40 bytes.
        ({"status": [200, 200, 304, 302]}, {}, 3),
        ({"status": [200]}, {"slice": "4 B"}, 0),
        ({"ttl": [50, 500]}, {}, 0),
        ({"operation": ["get", "get", "set", "delete"]}, {}, 0),
        ({"operation": ["get"]}, {}, 0),  # A read with the size 0 caches nothing.
    ],
)
def test_lru_shares_a_pass_only_where_that_is_exact(monkeypatch, choices, options, pass_count):
    arguments, passes = (draw_trace(1, **choices), "lru", CAPACITIES), []
    replay_curve = lru_curve.replay_curve
    monkeypatch.setattr(
        lru_curve, "replay_curve", lambda *values: passes.append(values) or replay_curve(*values)
    )
    results = edgesim.replay(*arguments, warmup=100, **options)
    assert len(passes) == pass_count
    expected = replay_in_kernel(monkeypatch, *arguments, warmup=100, **options)
    pd.testing.assert_frame_equal(results, expected)


def test_job_count_must_be_positive():
    with expect_input_error(ErrorCode.INVALID_VALUE, key="jobs"):
        edgesim.replay(draw_trace(0), jobs=0)
