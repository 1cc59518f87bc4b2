"""The feature pipeline, and the components of DeepCachNet and of the click-through model."""

import functools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import softmax

from edgesim.predictors.backend import TorchBackend
from edgesim.predictors.learning.autoencoders import Autoencoder, StackedDenoisingAutoencoder
from edgesim.predictors.learning.clickthrough import (
    DENSE_ENCODERS,
    ClickThroughModel,
    build_key_matrix,
)
from edgesim.predictors.learning.features import FeaturePipeline, QuantileScaler
from edgesim.predictors.learning.matrix import PopularityMatrix, SideFeatures, build_item_sample
from edgesim.predictors.learning.offline import popularity_matrix
from edgesim.predictors.learning.parameters import ParameterStore, ParameterTable
from edgesim.predictors.learning.svdfeature import SVDFeature

pytestmark = pytest.mark.usefixtures("single_thread")


def encode_token_sets(values):
    """Return the tokens of each of `values`, which occur twice so as to enter the vocabulary."""
    rows = FeaturePipeline().encode(pd.DataFrame({"column": values * 2}))
    return [set(row) - {0} for row in rows.tokens.tolist()[: len(values)]]


def test_list_tokens_are_independent_of_separator_case_and_order():
    token_sets = encode_token_sets(
        ["Drama|Sci-Fi", "sci-fi; drama", "DRAMA, Sci-Fi", ["Sci-Fi", "Drama"], "Drama", "War"]
    )
    assert token_sets[0] == token_sets[1] == token_sets[2] == token_sets[3] > token_sets[4]
    assert not token_sets[5] & token_sets[0]


def test_free_text_has_word_tokens_and_a_missing_value_has_a_separate_token():
    cat, dog, none, nan = encode_token_sets(
        ["the cat sat on a mat", "The dog ran off at noon!", None, np.nan]
    )
    assert len(cat & dog) == 1
    assert none == nan
    assert len(none - cat - dog) == 1


def test_vocabulary_ignores_single_occurrences_and_tables_encoded_without_learning():
    pipeline = FeaturePipeline()
    rows = pipeline.encode(pd.DataFrame({"genre": ["a", "a", "b"], "age": [1, 2, 3]}))
    assert (rows.tokens > 0).sum(axis=1).tolist() == [1, 1, 0]
    later = pipeline.encode(
        pd.DataFrame({"genre": ["c", "c"], "age": [2, 99], "new": 1}), learn=False
    )
    assert not later.tokens.any()
    assert pipeline.scaler.transform(later.numbers).tolist() == [[0.5], [0.875]]


def test_quantile_scaler_ranks_among_all_earlier_rows():
    scaler, rng = QuantileScaler(np.random.default_rng(0)), np.random.default_rng(1)
    for start in range(10):  # Later batches must not displace earlier ones from the sample.
        scaler.partial_fit(np.exp(start + rng.random((3000, 1))))
    quantiles = scaler.transform(np.array([[np.exp(2)], [np.exp(9)], [np.nan], [np.inf], [-1]]))
    np.testing.assert_allclose(quantiles.ravel(), [0.2, 0.9, 0.5, 1, 0], atol=0.03)


@pytest.mark.parametrize("sample_size", [0, 1, 7, 8, 2048])
def test_quantile_is_the_mid_rank_in_the_sample(sample_size):
    rng, scaler = np.random.default_rng(0), QuantileScaler(np.random.default_rng(0))
    values = np.array([-np.inf, *np.arange(-1, 10, 0.5), np.inf])[:, None]
    sample = rng.choice(values[1::2, 0], (sample_size, 1)) if sample_size else np.zeros((0, 1))
    scaler.restore_sample(sample, sample_size)
    ranks = (values > sample.T).sum(1) + (values == sample.T).sum(1) / 2 + 0.5
    np.testing.assert_allclose(scaler.transform(values)[:, 0], ranks / (sample_size + 1), 1e-6)


def create_store(uses_torch):
    """Return a store. With `uses_torch`, it runs the code for a GPU on the CPU."""
    parameters = ParameterStore()
    if uses_torch:
        parameters.backend = TorchBackend(torch.device("cpu"))
    return parameters


@pytest.mark.parametrize("uses_torch", [False, True])
def test_optimiser_matches_torch_adagrad_and_updates_only_the_rows_in_use(uses_torch):
    parameters = create_store(uses_torch)
    table = parameters.create_table("table", 3, 0.2, initial_deviation=1.0, weight_decay=0.3)
    with parameters.enable_training():
        initial = torch.tensor(table.get_first_rows(5).tolist())
        expected = initial.clone().requires_grad_()
        optimiser = torch.optim.Adagrad([expected], lr=0.2, initial_accumulator_value=1.0)
        for rows in map(np.array, ([2, 0, 2], [2, 3], [0])):
            table.update_gathered_rows(rows, parameters.backend.xp.cos(table.gather_rows(rows)))
            optimiser.zero_grad()
            (expected[rows].sin() + 0.3 / 2 * expected[rows].square()).sum().backward()
            optimiser.step()
        actual = torch.tensor(table.get_first_rows(5).tolist())
    torch.testing.assert_close(actual, expected.detach())
    assert torch.equal(actual[[1, 4]], initial[[1, 4]])
    assert table.get_first_rows(5)[3].tolist() == actual[3].tolist()  # The average of one step.


def build_training_step(model_name, option, parameters):
    """Return a function that trains a new model on a fixed batch, and returns the loss."""
    rng, pipeline = np.random.default_rng(0), FeaturePipeline()
    columns = {"tags": ["a|b", "b|c", "a", "c", None, None], "kind": list("xxyyzz")}
    rows = pipeline.encode(pd.DataFrame(columns | {"age": rng.random(6), "size": rng.random(6)}))
    if model_name == "autoencoder":
        encoder = Autoencoder(pipeline, parameters, (5, 4, 3))
        return functools.partial(getattr(encoder, option), rows, 1 if "layer" in option else 3)
    users, items = (
        SideFeatures(rng.integers(4, size=(6, 2)), rows.tokens, *rng.random((2, 6, 3)))
        for _ in range(2)
    )
    entries = *rng.integers(6, size=(2, 9)), rng.random(9), 1 + rng.random(6)
    matrix = PopularityMatrix(users, items, *entries)
    if model_name == "svdfeature":
        return functools.partial(SVDFeature(parameters, 4).train_batch, matrix, option)
    model = ClickThroughModel(pipeline, pipeline, parameters, option, temperature=20, factors=3)
    return functools.partial(model.train_batch, matrix, "request")


@pytest.mark.parametrize(
    ("model_name", "option"),
    [
        *(("autoencoder", method) for method in ("train_stack", "train_layer")),
        *(("svdfeature", loss) for loss in ("request", "ranking", "rating")),
        *(("ctr", encoder) for encoder in DENSE_ENCODERS),
    ],
)
def test_gradients_of_both_backends_match_autograd(model_name, option, monkeypatch):
    gradients = {}

    def record_gradient(table, rows, gradient, _use_counts):
        gradients[table] = np.zeros(table.state.values.shape)
        gradients[table][rows] = np.reshape(gradient.tolist(), gradient.shape)

    monkeypatch.setattr(ParameterTable, "_update_rows", record_gradient)
    stores, losses = [create_store(False), create_store(True)], []
    for parameters in stores:
        train_batch = build_training_step(model_name, option, parameters)
        train_batch()  # Creates the rows.
        rng = np.random.default_rng(1)
        for table in parameters.tables.values():
            values, averages = map(
                parameters.backend.to_device, rng.normal(0, 0.3, (2, *table.state.values.shape))
            )
            if torch.is_tensor(values):
                values.requires_grad_()
            table.state = table.state._replace(values=values, averages=averages)
        losses.append(train_batch())
    assert losses[0] == pytest.approx(losses[1].item(), rel=1e-5)
    losses[1].backward()
    for name, table in stores[1].tables.items():
        expected = table.state.values.grad
        for actual in (gradients.get(store.tables[name], 0) for store in stores):
            np.testing.assert_allclose(actual, 0 if expected is None else expected, 1e-4, 1e-5)
    assert sum(gradient.any() for gradient in gradients.values()) >= 4


def test_ctr_scores_match_the_formula():
    pipeline, parameters = FeaturePipeline(), ParameterStore()
    tokens = pipeline.encode(pd.DataFrame({"tags": ["a|b", "a|b"]})).tokens[:1]
    model = ClickThroughModel(pipeline, pipeline, parameters, "scaled", factors=3)
    side = SideFeatures(np.array([[1]]), tokens, np.array([[0.3]]), np.zeros((1, 0)))
    with parameters.enable_training():
        (user, _), (item, _) = model.encode_users(side), model.encode_items(side)
        scores = [model.score_grid(user, item)[0].item(), model.score_pairs(user, item).item()]
    tables = {name: table.state.values for name, table in parameters.tables.items()}
    embeddings, (hidden, output) = [], tables["output"][:2].copy()
    for name in ("users", "items"):
        for part, embedding in [
            ("ids", tables[f"{name}.id0"][1]),
            ("tokens", tables[f"{name}.tokens"][tokens[0]].sum(0) / np.sqrt(2)),
            ("values", 0.3 * tables[f"{name}.values"][0, :4]),
        ]:
            embeddings.append(embedding)
            hidden += embedding @ tables[f"{name}.{part}_layer"][0].reshape(4, -1)
    factors, weights = np.hsplit(np.array(embeddings), [3])
    expected = weights.sum() + np.triu(factors @ factors.T, 1).sum() + hidden.clip(0) @ output
    assert scores == pytest.approx([expected] * 2, abs=1e-6)


@pytest.mark.parametrize("encoder_class", [Autoencoder, StackedDenoisingAutoencoder])
def test_autoencoder_reconstructs_features_and_its_codes_separate_groups(encoder_class):
    rng = np.random.default_rng(0)
    groups = rng.integers(5, size=400)
    texts = [
        " ".join(f"w{group}x{word}" for word in rng.choice(6, 5, replace=False)) for group in groups
    ]
    pipeline = FeaturePipeline()
    rows = pipeline.encode(pd.DataFrame({"text": texts, "number": rng.random(400)}))
    encoder = encoder_class(pipeline).fit(rows.take(slice(300)))
    # Predicting the means would give 30 × 1/6 × 5/6 for the words, plus 16/12 for the number.
    assert encoder.error(rows.take(slice(300, None))) < 1
    codes = encoder.encode(rows)
    assert 0 <= codes.min() < codes.max() <= 1
    centroids = np.array([codes[:300][groups[:300] == group].mean(axis=0) for group in range(5)])
    nearest = np.linalg.norm(codes[300:, None] - centroids, axis=2).argmin(axis=1)
    assert (nearest == groups[300:]).all()


def build_parity_preferences():
    """Return all 60 × 60 entries, whether each user and item have equal parity, and the items."""
    entries = pd.MultiIndex.from_product([range(60)] * 2, names=["user", "item"]).to_frame(False)
    is_preferred = (entries.user % 2 == entries.item % 2).to_numpy()
    return entries, is_preferred, pd.DataFrame({"item": range(60), "genre": ["even", "odd"] * 30})


@pytest.mark.usefixtures("single_thread")
def test_svdfeature_predicts_ratings_of_unseen_items_from_their_features():
    entries, is_preferred, items = build_parity_preferences()
    ratings, is_unseen = 2 + 2 * is_preferred, (entries.item >= 50).to_numpy()
    entries["popularity"] = np.where(is_unseen, np.nan, ratings)
    errors = []
    for table in (items, None):
        matrix = popularity_matrix(entries, items=table)
        estimates = SVDFeature(feature_rate=0.05).fit(matrix).predict(matrix)
        errors.append(np.sqrt(np.mean((estimates - ratings)[is_unseen] ** 2)))
    assert errors[0] < 0.3
    assert errors[1] == pytest.approx(1, abs=0.05)  # Without features, the mean is optimal.


@pytest.mark.parametrize("loss", ["request", "ranking"])
def test_svdfeature_learns_preferences_from_requests(loss):
    entries, is_preferred, items = build_parity_preferences()
    is_held_out = np.random.default_rng(0).random(len(entries)) < 0.2
    entries["popularity"] = np.where(is_preferred & ~is_held_out, 1, np.nan)
    matrix = popularity_matrix(entries, items=items, autoencoders=False)
    scores = pd.Series(SVDFeature().fit(matrix, loss).predict(matrix))
    lowest_preferred = scores[is_preferred & is_held_out].groupby(entries.user).min()
    highest_other = scores[~is_preferred].groupby(entries.user).max()
    assert (lowest_preferred > highest_other[lowest_preferred.index]).all()


def test_item_sample_estimates_a_sum_over_the_catalogue_without_bias():
    rng = np.random.default_rng(0)
    values, probabilities = rng.random(200), rng.dirichlet(np.full(200, 5))
    samples = [
        build_item_sample(np.array([3, 3, 7]), rng.choice(200, 40, p=probabilities), probabilities)
        for _ in range(2000)
    ]
    estimates = [values[items] @ weights for items, _, weights in samples]
    assert np.mean(estimates) == pytest.approx(values.sum(), rel=0.01)


def compute_key_weights(numbers, encoder, temperature=1):
    rows, columns, weights = build_key_matrix(numbers, encoder, temperature)
    shape = numbers.size, 11 * numbers.shape[1]
    return sparse.coo_array((weights, (rows, columns)), shape).toarray()


def test_key_value_memory_matches_its_formula():
    values = np.random.default_rng(0).random((20_000, 1))
    for temperature in (100, 1):
        logits = 1 / (temperature * (np.abs(values - np.arange(11) / 10) + 1e-5))
        weights = compute_key_weights(values, "memory", temperature)
        np.testing.assert_allclose(weights, softmax(logits, axis=1), atol=1e-4)
    assert np.mean(weights.max(axis=1) > 0.99) == pytest.approx(0.89, abs=0.01)


@pytest.mark.parametrize(
    ("encoder", "expected"),
    [("memory", [3, 21]), ("bucket", [3, 21]), ("scaled", [0, 11])],
)
def test_dense_encoder_matches_a_hand_calculation(encoder, expected):
    embeddings = compute_key_weights(np.array([[0.3, 1.0]]), encoder) @ np.arange(22)
    assert embeddings.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("encoder", DENSE_ENCODERS)
def test_only_concat_excludes_numbers_from_the_pairwise_products(encoder):
    model = ClickThroughModel(FeaturePipeline(), FeaturePipeline(), dense=encoder)
    empty = np.zeros((2, 0), int)
    items = SideFeatures(np.ones((2, 1), int), empty, np.array([[0.1], [0.9]]), empty * 1.0)
    with model.parameters.enable_training():
        hidden, factors = np.hsplit(model.encode_items(items)[0][:, :-1], [-model.factors])
    assert not np.array_equal(*hidden)
    assert np.array_equal(*factors) == (encoder == "concat")
