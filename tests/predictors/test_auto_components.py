"""The components of the predictor `auto`, against theory, hand calculations and torch."""

import numba
import numpy as np
import pytest
import torch

import edgesim
from edgesim.predictors import simd
from edgesim.predictors.auto import embeddings, mlp, pair_table, replay_buffer, scorer, similarity
from edgesim.predictors.auto.candidates import CandidateSets
from edgesim.predictors.auto.sessions import SessionIndex, UserHistories
from edgesim.predictors.auto.state_tables import StateTables
from edgesim.predictors.auto.valuation import compute_hit_odds
from tools.benchmarks.auto_mlp import WIDTHS, convert_to_torch, run_network


def create_tables(cell_count=1, capacity=32):
    context = edgesim.Context(cell_count, 60.0, 0.0, capacity, True, np.random.default_rng(0))
    tables = StateTables(context)
    tables.reserve_rows(1024, 1024)
    return context, tables


def observe_items(state, items, cell=0):
    for item in items:
        scorer.observe_request(state, edgesim.Request(item, 1, 0.0, 0, cell, False, False))


@numba.njit
def apply_functions(values, rates, residence_time):
    results = np.zeros((3, simd.LANE_COUNT), np.float32)
    simd.store(results, 0, 0, simd.exp(simd.load(values, 0, 0)))
    simd.store(results, 1, 0, simd.log(simd.load(results, 0, 0)))
    compute_hit_odds(rates, simd.LANE_COUNT, residence_time, results[2:])
    return results


def test_vector_functions_match_numpy_and_hit_odds_match_the_competing_risks_formula():
    values = np.linspace(-20, 20, 16, dtype=np.float32)[None]
    rates = np.full((replay_buffer.SPAN_COUNT, 16), 0.1, np.float32)
    rates[:, 1] = 3, 3, 0, 0, 0  # The first two spans end at 1/4.
    exponentials, logarithms, odds = apply_functions(values, rates, 2.0)
    assert exponentials == pytest.approx(np.exp(values[0]), rel=1e-5)
    assert logarithms == pytest.approx(values[0], abs=0.061)
    probability = 3 / 3.5 * -np.expm1(-3.5 / 4)
    assert odds[:2] == pytest.approx([0.2, probability / (1 - probability)], rel=1e-4)


def test_counts_halve_with_each_half_life():
    _, tables = create_tables(cell_count=2)
    observe_items(tables.state, [0, 1, 2, 3], cell=0)
    observe_items(tables.state, [4, 5, 6, 7], cell=1)
    observe_items(tables.state, [0], cell=0)
    # Eight requests have passed in both cells, and four in cell 0. The first half-lives are 1/16 and
    # 1/4 of both caches' capacity, and 1/32 and 1/8 of one.
    assert tables.state.demand.items["counts"][0, :2] == pytest.approx([1.25, 1 + 0.5**0.5])
    [pair] = (rows := tables.state.demand.pairs.rows)[rows["clock"] == 5]
    assert pair["counts"][:2] == pytest.approx([1 + 1 / 16, 1.5])


def test_a_growing_pair_table_keeps_every_pair():
    _, tables = create_tables()
    observe_items(tables.state, range(1000))
    source = tables.state.demand.pairs
    pair_table.copy_pairs(source, target := pair_table.create_table(2 * len(source.buckets)))
    clocks = target.rows["clock"][:-1]
    keys = target.buckets["keys"].ravel()[clocks > 0]
    assert dict(zip(keys >> 16, clocks[clocks > 0], strict=True)) == {i: i + 1 for i in range(1000)}


def test_network_outputs_and_gradients_match_torch():
    rng = np.random.default_rng(0)
    networks = mlp.create_network(WIDTHS, 0.05, rng, has_skip=True)
    for _ in range(3):  # The last layer is 0 until the first step.
        networks["inputs"] = rng.uniform(-3, 3, networks["inputs"].shape)
        networks["gradients"] = rng.normal(size=networks["gradients"].shape)
        model, network = convert_to_torch(networks), networks[0]
        inputs = torch.tensor(network["inputs"][:, : WIDTHS[0]], requires_grad=True)
        skip = network["parameters"][mlp.TRAINED, mlp.SKIP_LAYER, : WIDTHS[0], : WIDTHS[-1]]
        skip = torch.tensor(skip, requires_grad=True)
        outputs = model(inputs) + inputs.detach() @ skip
        outputs.backward(torch.tensor(network["gradients"][-1, :, : WIDTHS[-1]]))
        run_network(networks, mlp.BATCH_SIZE, True, 1)
    assert outputs.abs().max() > 0.01
    pairs = [(network["activations"][-1], outputs.detach()), (network["gradients"][0], inputs.grad)]
    *layer_gradients, skip_gradients = network["parameters"][mlp.GRADIENT]
    pairs.append((skip_gradients, skip.grad))
    for gradients, linear in zip(layer_gradients, model[::2], strict=True):
        pairs += [
            (gradients, linear.weight.grad.T),
            (gradients[mlp.BIAS_ROW :], linear.bias.grad[None]),
        ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual[tuple(map(slice, expected.shape))], expected, atol=1e-4)


@numba.njit
def compute_mean_gradients(buffer, item_count, requests, factors):
    """Add an example for each item, label them with `requests`, and average their gradients."""
    row, gradient = np.zeros((2, 1, simd.LANE_COUNT), np.float32)
    for item in range(item_count):
        replay_buffer.add_example(buffer, (0, item), 1 / item_count, 30_000.0, row)
    buffer.cursor[0].first_open = 0
    replay_buffer.record_period(buffer, requests * 0, requests)
    means = np.zeros((len(factors), replay_buffer.SHARE_OUTPUT + 1))
    for index in range(item_count * len(factors)):
        row[:] = np.log(factors[index // item_count])
        replay_buffer.write_gradient(buffer, index % item_count, row, gradient)
        for output in range(means.shape[1]):
            means[index // item_count, output] += gradient[0, output] / item_count
    return means


def test_gradients_of_censored_examples_vanish_at_the_true_rate():
    rng = np.random.default_rng(0)
    buffer = replay_buffer.create_buffer(simd.LANE_COUNT, 1, rng)
    # The third span ends after 22,500 requests, so it is censored, and the last two are unobserved.
    requests = rng.integers(20_000, size=15_000)
    low, true, high = compute_mean_gradients(buffer, 20_000, requests, (0.7, 1.0, 1.4))
    assert true == pytest.approx(0, abs=0.008)
    assert (np.sign(low.round(2)) == [-1, -1, -1, 0, 0, -1]).all()
    assert (np.sign(high.round(2)) == [1, 1, 1, 0, 0, 1]).all()


def test_a_scored_cell_retains_its_best_candidates():
    context, tables = create_tables(cell_count=2, capacity=4)
    sets = CandidateSets(context)
    sets.add_items({0: np.arange(100), 1: np.arange(0, 200, 2)})
    sets.add_items({1: np.array([0, 3])})
    sets.candidates.worths[:100] = 1.2 ** np.arange(100)
    sets.retain_best(tables.state.demand, np.array([4, 4]), np.array([True, False]), 1)
    assert sets.get_items(0).tolist() == list(range(100 - 6 - 64, 100))
    assert sets.get_items(1).tolist() == sorted([3, *range(0, 200, 2)])


def test_similarity_features_match_a_hand_calculation():
    # The user has requested item 0, which shares token 1 with item 1 but not with item 2.
    tokens, features = np.array([[1], [1], [2]], np.int32), similarity.SimilarityFeatures()
    features.update_token_shares(tokens, np.array([0, 2, 2, 2]), 3)
    attributes = np.zeros((4, similarity.ATTRIBUTE_COUNT), np.float32)
    attributes[:3, 0] = 2, 1, 1  # Of items 1 and 2, and then of the history.
    out = np.empty((2, similarity.FEATURE_COUNT), np.float32)
    users = UserHistories(np.array([[0, -1]]), np.ones(1))
    features.write_features(users, np.array([1, 2]), tokens, attributes, out)
    assert out[:, 0] == pytest.approx(np.log([(0.5 + 0.05) / (0.25 + 0.05), 0.05 / (0.75 + 0.05)]))
    assert out[:, 3] == pytest.approx([0.3**-0.5, 0])


def test_embeddings_learn_which_items_are_requested_together():
    rng = np.random.default_rng(0)
    sessions, model = SessionIndex(rng), embeddings.ItemEmbeddings(rng)
    for user in range(300):  # Each requests ten items from one of five groups of 20.
        items = 20 * (user % 5) + rng.permutation(20)[:10]
        sessions.add_requests(user, (np.zeros(10, int), items, np.full(10, user)), 100, user + 1)
        model.train_if_due(sessions, 10 * (user + 1))
    out = np.empty((100, embeddings.FEATURE_COUNT), np.float32)
    users = UserHistories(np.array([[41, 42, 43, 44]]), np.ones(1))
    model.write_features(users, np.arange(100), out)
    assert (out.sum(axis=1).argsort()[-15:] // 20 == 2).all()
