"""The method of `federated`, against independent implementations, and what its sums reveal."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

import edgesim
from edgesim.kernel.requests import Requests
from edgesim.model.federated.aggregation import Uploads
from edgesim.plugins.api.federated import round_stochastically
from edgesim.predictors.federated import FederatedPopularity
from edgesim.predictors.federation import growth_network, server, tuner
from edgesim.predictors.federation.columns import ColumnLayout
from edgesim.predictors.federation.devices import FederatedClients
from tests.support.helpers import INSTANT_LINKS, create_requests, run_trace


class RecordingClients(FederatedClients):
    def _train_models(self, data):
        self.local_models = super()._train_models(data)
        return self.local_models


class SingleCell:
    """One server and its devices, without a simulated network between them."""

    def __init__(self, seed=0, **settings):
        self.protocol, self.rng = FederatedPopularity(**settings), np.random.default_rng(seed)
        self.protocol.context = edgesim.Context(1, 3600, 0, 10, True, self.rng)
        self.protocol._clients_class = RecordingClients
        self.protocol.start()
        self.devices, self.server = self.protocol.clients(), self.protocol.server(0)
        self.round_index = 0

    def get_broadcast(self):
        return {name: np.array(value) for name, value in self.server.broadcast().items()}

    def get_popularity(self):
        """Return p̂ by item."""
        state = self.server._state
        return state.popularity[state.layout.find_columns(np.arange(state.item_count))]

    def compute_sums(self, counts):
        """Return the cohort with `counts` by user and item, and its sums."""
        user_count, item_count = counts.shape
        users, items = (axis.ravel().repeat(counts.ravel()) for axis in np.indices(counts.shape))
        records = Requests(0 * users, 0 * users, items, users)
        sizes = np.full(item_count, 10**6)
        cohort = edgesim.Cohort(0, np.arange(user_count), item_count, records, sizes)
        uploads = Uploads(self.devices.update(cohort, self.get_broadcast()), user_count)
        return cohort, uploads.aggregate_rows(cohort.users, self.protocol, self.rng)

    def run_round(self, counts):
        cohort, sums = self.compute_sums(counts)
        self.devices.delivered(cohort, np.ones(len(counts), bool))
        self.server.aggregate(self.round_index, cohort.sizes, sums, None)
        self.round_index += 1
        return sums


def compute_growth(parameters, features, mixing):
    """Return example × 2 growth factors by torch's layers, given example × feature."""
    layers = parameters[:-2].view(-1, 8)
    hidden = torch.nn.functional.linear(features, layers[:-3].T, layers[-3]).relu()
    outputs = torch.nn.functional.linear(hidden, layers[-2:], parameters[-2:])
    return (mixing * 6 * torch.nn.functional.softsign(outputs / 6)).exp()


def test_local_training_matches_torch_for_each_device():
    rng, offsets, mixing = np.random.default_rng(0), np.array([0, 5, 5, 12, 700]), 0.4
    features = rng.normal(size=(3, 700)).astype(np.float32)
    terms, labels, weights = rng.random((2, 700)), rng.random(700), rng.random(700)
    initial = growth_network.create_parameters(3) + rng.normal(0, 0.2, 50)
    step_matrix = 0.01 * np.eye(50) + rng.normal(0, 0.001, (50, 50))
    examples = growth_network.LocalExamples(offsets, features, terms, labels, weights)
    models = growth_network.train_models(initial, examples, mixing, 3, step_matrix)
    for model, span in zip(models, itertools.pairwise(offsets), strict=True):
        columns = [torch.tensor(part.T[slice(*span)]).double() for part in examples[1:]]
        expected = torch.tensor(initial, requires_grad=True)
        for _ in range(3):
            predicted = (compute_growth(expected, columns[0], mixing) * columns[1]).sum(1)
            losses = torch.nn.functional.poisson_nll_loss(
                predicted.log(), columns[2], reduction="none"
            )
            expected.grad = None
            (losses @ columns[3] / mixing).backward()
            torch.nn.utils.clip_grad_norm_(expected, 10)
            expected.data -= torch.tensor(step_matrix) @ expected.grad
        np.testing.assert_allclose(model, expected.detach(), atol=1e-5)


def test_popularity_is_the_activity_weighted_sum_of_local_predictions():
    """Sampling changes a share by under 1%. The high learning rate makes the local models differ."""
    rng, mixing, item_count = np.random.default_rng(1), 0.4, 12
    cell = SingleCell(mixing=mixing, window=3, learning_rate=10)
    uniform = np.full(item_count, 1 / item_count)
    earlier, broadcast_model_errors = [(np.zeros((4, item_count)), 0 * uniform)] * 2, []
    for round_index in range(6):
        affinities = rng.dirichlet(np.ones(item_count), 4) * (rng.random((4, item_count)) < 0.6)
        counts = rng.poisson(affinities * [[2e4], [4e4], [8e4], [16e4]])
        broadcast = cell.get_broadcast()
        popularity = cell.get_popularity() if round_index else uniform
        cell.run_round(counts)

        preferences = counts / counts.sum(axis=1, keepdims=True)
        shares = [
            np.tile(popularity, (4, 1)),
            *(weighted / (1 - mixing) for weighted, _ in earlier),
        ]
        features = np.log(np.stack(shares, 2) * item_count + 0.02) / 4
        public = np.stack([popularity, *(broadcast_share for _, broadcast_share in earlier)], 1)
        features = torch.tensor(np.minimum(features, np.log(public * item_count + 0.02) / 4 + 0.05))
        actual, errors = cell.get_popularity(), []
        for models in (cell.devices.local_models, [broadcast["model"]] * 4):
            pairs = zip(models, features, strict=True)
            growth = np.array(
                [
                    compute_growth(torch.tensor(model), inputs, mixing).numpy()
                    for model, inputs in pairs
                ]
            )
            predictions = growth[..., 0] * mixing * preferences
            predictions += growth[..., 1] * (1 - mixing) * popularity
            expected = counts.sum(axis=1) @ predictions
            errors.append(np.abs(actual / (expected / expected.sum()) - 1).max())
        assert errors[0] < 0.01
        broadcast_model_errors.append(errors[1])
        earlier = [(mixing * preferences + (1 - mixing) * popularity, popularity), earlier[0]]
    assert max(broadcast_model_errors) > 0.05


@pytest.mark.parametrize("affinity_spread", [0, 2])
def test_popularity_converges_on_static_demand(affinity_spread):
    rng, cell = np.random.default_rng(0), SingleCell()
    true_popularity = edgesim.zipf_popularity(50, 0.8)
    totals, affinities = np.zeros(50), rng.lognormal(0, affinity_spread, (100, 50))
    means = 10 * true_popularity * affinities / affinities.mean(axis=0)
    for _ in range(60):
        cell.run_round(counts := rng.poisson(means))
        totals += counts.sum(axis=0)
    error = np.abs(cell.get_popularity() - true_popularity).sum() / 2
    assert error < 0.1 * np.abs(1 / 50 - true_popularity).sum() / 2
    assert error < 3 * np.abs(totals / totals.sum() - true_popularity).sum() / 2


def test_column_layout_matches_a_list_of_all_items():
    rng, bounds = np.random.default_rng(0), np.array([0, 40, 43, 100])
    items = np.union1d(rng.choice(100, 50), [40, 41, 42]).astype(np.int32)
    layout, expected = ColumnLayout(items, bounds), len(items) + np.repeat([0, 1, 2], [40, 3, 57])
    expected[items] = np.arange(len(items))
    for queries in (np.arange(100), np.arange(0, 100, 7), rng.integers(100, size=500)):
        np.testing.assert_array_equal(layout.find_columns(queries), expected[queries])
    members = [np.flatnonzero(expected == len(items) + group) for group in (2, 1, 0)]
    for count in (3, 100):
        actual = layout.list_members(np.array([2, 1, 0]), count)
        np.testing.assert_array_equal(actual, np.concatenate(members)[:count])
    weights = rng.random(len(items) + 3)
    drawn = layout.draw_items(layout.sum_by_column(weights).cumsum(), 400_000, rng)
    probabilities = weights[expected] / weights[expected].sum()
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), probabilities, atol=1e-3)


def test_popularity_of_a_growing_catalogue_follows_the_dense_recursion(monkeypatch):
    """Each round adds 20 items, and requests only the first 5 of them."""
    monkeypatch.setattr(server, "_MIN_RANKED_ITEMS", 1)
    cell, expected = SingleCell(mixing=0.5, local_epochs=0), np.zeros(0)
    for item_count in range(20, 1620, 20):
        counts = np.zeros((3, item_count), int)
        counts[:, -20:-15] = [1, 2, 3, 4, 5]
        cell.run_round(counts)
        expected = np.append(expected * (1 - 20 / item_count), np.full(20, 1 / item_count))
        expected = (expected + counts.sum(axis=0) / counts.sum()) / 2
        np.testing.assert_allclose(cell.get_popularity(), expected, atol=0.01 / 45)
    assert len(cell.get_broadcast()["items"]) < 60
    assert len(cell.get_broadcast()["popularity"]) < 60 + 65
    predicted = cell.server.predict().toarray()[0]
    ranked = np.argsort(-expected)[:30]  # These include items without a request.
    np.testing.assert_allclose(predicted[ranked], 45 * expected[ranked], atol=0.01)
    # 58 parameters and their preconditioner, 3 scalars, and for 4 rounds an index and a mixing.
    assert cell.server.count_broadcast_numbers(cell.get_broadcast()) == 58 * 59 + 11 + 7 * 1600


def test_group_without_members_keeps_no_share():
    cell = SingleCell(mixing=0.1)
    cell.run_round(np.ones((3, 4), int))
    assert cell.get_broadcast()["popularity"] == pytest.approx([0.25] * 4 + [0], abs=1e-9)


def test_servers_share_counts_only_while_they_receive_the_same_sums():
    initial, items = tuner.create_total_counts(), np.array([3, 8], np.int32)
    first, second, third = (
        initial.get_successor(1, items, np.array([2.0, count])) for count in (1, 1, 5)
    )
    assert first is second
    later = first.get_successor(1, items[:1] + 1, np.array([7.0]))
    counts = [part.counts.get_counts(np.array([3, 4, 8])) for part in (first, third, later)]
    assert [part[0].tolist() for part in counts] == [[2, 0, 1], [2, 0, 5], [2, 7, 1]]
    assert counts[2][-2, 1] / counts[2][-2, 0] == pytest.approx(7)  # A half-life of one period.


def test_memory_does_not_follow_cells_times_items():
    workload = {"kind": "zipf", "items": 200_000, "users": 200, "rate": "0.05/s"}
    config = {"duration": "70 min", "period": "1 h", "replications": 1, "workload": workload}
    config |= {"network": INSTANT_LINKS | {"cache": "5 items"}, "policies": ["federated"]}
    edgesim.run(config)  # Loads the compiled code.
    peaks_bytes = []
    for cell_count in (22, 42):
        tracemalloc.start()
        try:
            assert edgesim.run(config, set={"network.cells": cell_count}).prefetch_bytes.item() > 0
            peaks_bytes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks_bytes[1] - peaks_bytes[0] < 2 * 20 * 200_000  # Half a float32 per cell and item.


def test_training_gains_on_shot_noise_and_federation_is_near_centralized():
    workload = {"kind": "shot-noise", "items": 6000, "users": 300, "rate": "0.1/s"}
    policies = [
        *({"use": "ewma", "half_life": f"{hours} h"} for hours in (1, 2)),
        {"use": "federated", "local_epochs": 0, "name": "untrained"},
        "centralized",
        "federated",
    ]
    config = {"duration": "4 d", "warmup": "2 d", "period": "3 h", "replications": 2}
    config |= {"network": INSTANT_LINKS | {"cells": 3, "cache": "50 items"}, "workload": workload}
    runs = edgesim.run(config | {"policies": policies}).runs
    runs = runs.groupby("policy", sort=False)[["hit_ratio", "backhaul_load"]].mean()
    *averages, untrained, centralized, federated = runs.hit_ratio
    assert federated > 1.03 * untrained
    assert federated > 0.98 * centralized
    assert centralized > 0.97 * max(averages)
    assert runs.backhaul_load.iloc[-1] < 1.05 * runs.backhaul_load.iloc[np.argmax(averages)]


def test_stochastic_rounding_is_unbiased():
    values = np.array([-1.25, 0, 0.1, 3, 2.5])
    rounded = round_stochastically(np.tile(values, (40_000, 1)), np.random.default_rng(0))
    assert set(rounded[:, 0]) == {-2, -1}
    np.testing.assert_allclose(rounded.mean(axis=0), values, atol=0.01)


def record_server_inputs(trace, **settings):
    """Return the arguments of every call of a server's `aggregate`."""
    calls = []

    class InputRecorder(FederatedPopularity):
        def server(self, cell):
            server = super().server(cell)
            aggregate = server.aggregate
            server.aggregate = lambda *arguments: calls.append(arguments) or aggregate(*arguments)
            return server

    run_trace(trace, [{"use": InputRecorder, **settings}], network={"cells": 1}, period="1000 s")
    return calls


def count_reconstructed_users(values, item_sets):
    """Group items by their value in a sum, and count the groups that are one user's exact set."""
    groups = pd.Series(values).groupby(values.round(9)).groups
    return sum(set(group) in item_sets for group in groups.values())


@pytest.mark.parametrize("settings", [{}, {"clip": 2}, {"mixing": 0.5, "learning_rate": 3}])
def test_item_sets_cannot_be_reconstructed_from_a_sum(settings):
    """In each period, user k of 20 requests k + 2 items that nobody else requests."""
    users = np.arange(20).repeat(np.arange(2, 22))
    item_count = len(users)
    all_users = np.append(np.tile(users, 4), 0)
    times = np.arange(len(all_users))
    times = times // item_count * 1000 + times % item_count
    trace = create_requests(range(len(times)), user=all_users, time=times)
    calls = record_server_inputs(trace, **settings)
    assert len(calls) == 4
    for index, _, sums, _ in calls:
        item_sets = [set(np.flatnonzero(users == user) + index * item_count) for user in range(20)]
        # The reconstruction succeeds on a sum with a distinct factor for each user.
        unrounded = np.append(np.zeros(index * item_count), 1 + 1 / (users + 2))
        assert count_reconstructed_users(unrounded, item_sets) == 20
        assert count_reconstructed_users(sums.arrays["preference"], item_sets) == 0
        assert all((values == values.round()).all() for values in sums.arrays.values())


def test_model_sum_does_not_reveal_which_member_requested_which_items():
    """The server replays each way to pair six items among three members, and takes the nearest."""
    cell, rng = SingleCell(), np.random.default_rng(0)
    for _ in range(5):
        cell.run_round(
            rng.poisson(2 * edgesim.zipf_popularity(30, 0.8), (40, 30)) + np.eye(1, 30, dtype=int)
        )
    cell.devices._history.clear()
    pairings = {
        frozenset(frozenset(order[start : start + 2]) for start in (0, 2, 4))
        for order in itertools.permutations([1, 3, 6, 10, 17, 28])
    }
    candidates = [
        np.array([np.bincount(list(pair), minlength=30) for pair in pairing])
        for pairing in sorted(pairings, key=lambda pairing: sorted(map(sorted, pairing)))
    ]
    samples = np.array(
        [[cell.compute_sums(counts)[1].arrays["model"] for _ in range(20)] for counts in candidates]
    )
    centroids, observed = samples[:, :10].mean(axis=1), samples[:, 10:]
    decisions = ((observed[:, :, None] - centroids) ** 2).sum(axis=3).argmin(axis=2)
    # The chance level is 1 / 15.
    assert (decisions == np.arange(15)[:, None]).mean() < 2 / 15


@pytest.mark.parametrize("settings", [{}, {"noise": 1}])
def test_item_size_of_a_single_user_does_not_reach_the_server(settings):
    inputs = []
    for private_size in (1234, 987_654_321):
        times, sizes = [0, 1, 2, 1000, 2000], [10, 20, 30, private_size, 10]
        trace = create_requests("ABCDA", user=[0, 1, 2, 3, 0], time=times, size=sizes)
        calls = record_server_inputs(trace, **settings)
        inputs.append([(sizes, own and dict(own.arrays)) for _, sizes, own, _ in calls])
    assert len(inputs[0][-1][0]) >= 4
    np.testing.assert_equal(*inputs)
