"""The `Outlook` that a placement receives, and the effect of its `Plan`."""

import numpy as np
import pytest
from scipy import sparse

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from tests.support.helpers import create_requests, find_diagnostics, run_trace
from tests.support.runs import create_burst_trace, create_placement


def test_outlook_exposes_other_cells_and_per_period_shared_dict():
    observed = []

    class InspectingPlacement(edgesim.Placement):
        def plan(self, outlook):
            other = outlook.of(1 - outlook.cell)
            observed.append((list(outlook.shared), other.best.tolist(), other.capacity))
            outlook.shared[outlook.cell] = True
            return edgesim.Plan(outlook.best)

    trace = create_requests("ABBAZ", time=[0, 1, 10, 11, 20], cell=[0, 1, 0, 1, 0])
    run_trace(
        trace, [{"use": "last", "pooling": "cell", "placement": InspectingPlacement}], period="10 s"
    )
    assert observed == [([], [1], 3), ([0], [0], 3), ([], [0], 3), ([0], [1], 3)]


def create_constant_predictor(*expected, prospects=None):
    """Return a predictor class that predicts `expected` for the first items in every period."""

    class ConstantPredictor(edgesim.Predictor):
        def observe(self, period):
            self.item_count = len(period.catalogue)

        def predict(self):
            values = np.array(expected, float), range(len(expected)), [0, len(expected)]
            return sparse.csr_array(values, (1, self.item_count))

        def prospects(self, capacities, admitted):  # noqa: ARG002
            return prospects

    return ConstantPredictor


def test_prefetch_merit_accounts_for_evicted_item():
    candidates = []

    def plan(outlook):
        candidates.extend(outlook.bargains(price) for price in (0, 0.0007))
        return edgesim.Plan(())

    # LRU ends the first period with C and D. A evicts D, and B would evict C.
    worth = [3, 1, 0.5, 0.25]
    predictor = create_constant_predictor(1, 1, 1, 1, prospects=edgesim.Prospects(worth, worth))
    trace = create_requests("ABCDZ", time=[0, 1, 2, 3, 10], size=1000)
    run_trace(
        trace, [{"use": predictor, "placement": create_placement(plan)}], "2 items", period="10 s"
    )
    assert candidates[0].items.tolist() == [0, 1]
    assert candidates[0].merits * 1000 == pytest.approx([2.75 / 1.25, 0.5 / 1.5])
    assert candidates[1].items.tolist() == [0]


@pytest.mark.parametrize(
    ("once_asked", "newcomer", "hits"), [(1, 0, 0), (3, 0, 1), (1, 3, 2), (1, 1.5, 1)]
)
def test_prospects_decide_admission_of_misses(once_asked, newcomer, hits):
    # The cache holds A, of worth 2. B's worth and N's grow with each request.
    prospects = edgesim.Prospects([0.9, 2], [once_asked, 2], newcomer)
    trace = create_requests("BABBNNN", time=[0, 1, 10, 11, 12, 13, 14])
    policy = {
        "use": create_constant_predictor(9, 1, prospects=prospects),
        "placement": "thrifty",
        "budget": 0,
    }
    assert run_trace(trace, [policy], "1 item", period="10 s").periods.hits.sum() == hits


@pytest.mark.parametrize(
    ("prospects", "message"),
    [
        ([1], "edgesim.Prospects"),
        (edgesim.Prospects([1, 2], [1]), r"\b2\b.*\b1\b"),
        (edgesim.Prospects([1], [np.nan]), "NaN"),
        (edgesim.Prospects([1], [1], -1), "negative"),
    ],
)
def test_invalid_prospects_fail_the_run(prospects, message):
    with pytest.warns(UserWarning, match=f"ConstantPredictor.prospects.*{message}"):
        runs = run_trace(
            create_requests("ABAB"),
            [create_constant_predictor(1, prospects=prospects)],
            period="2 s",
        )
    assert runs.status[0] == "failed"


def test_full_window_equals_lru():
    placement = create_placement(lambda _: edgesim.Plan((), ranks_misses=True, window=1))
    trace = create_burst_trace()
    trace.loc[trace.index[0], "time"] -= 10**4  # One plan then covers all other requests.
    policies = ["lru", {"use": "last", "placement": placement}]
    lru, windowed = run_trace(trace, policies, "20 items", period="9000 s").hit_ratio
    assert 0.3 < lru == windowed


def test_lru_bytes_match_lru_run_after_warmup_and_resize():
    totals = []

    def plan(outlook):
        totals.append(outlook.account)
        return edgesim.Plan(())

    trace = create_burst_trace(900).assign(
        time=lambda frame: (frame.time - frame.time.min()).clip(upper=850)
    )
    config = {"period": "100 s", "warmup": "250 s", "duration": "1000 s"}
    config["events"] = [{"kind": "resize", "at": "400 s", "cache": "60 kB"}]
    policies = ["lru", {"use": "last", "placement": create_placement(plan)}]
    trace.loc[-1] = [1100, 0, 1000]
    lru, actual = run_trace(trace, policies, "20 kB", **config).backhaul_bytes
    assert (totals[-1].lru_bytes, totals[-1].backhaul_bytes) == (lru, actual)


@pytest.mark.parametrize(
    ("limit", "is_exceeded", "has_lru_bytes"),
    [(None, False, False), (0.5, True, False), (1, False, False), ("lru", True, True)],
)
def test_backhaul_limit_of_any_placement_is_checked(limit, is_exceeded, has_lru_bytes):
    lru_bytes = []

    class PinFirstItem(edgesim.Placement):
        def get_backhaul_limit(self):
            return limit

        def plan(self, outlook):
            lru_bytes.append(outlook.account.lru_bytes)
            return edgesim.Plan([0])

    # LRU misses twice. With A pinned from 1 s on, all 10 requests miss.
    policy = {"use": "last", "placement": PinFirstItem}
    results = run_trace(create_requests("A" + "B" * 9), [policy], "1 item", period="1 s")
    assert results.backhaul_load.item() == 1
    assert bool(find_diagnostics(results, DiagnosticCode.BUDGET_EXCEEDED)) == is_exceeded
    assert lru_bytes[-1] == (2e6 if has_lru_bytes else 0)
