"""Measure the feature-based predictors. MovieLens is read from EDGESIM_DATA."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import edgesim
from edgesim.config.loader import load_scenario
from edgesim.config.search_paths import locate_file
from edgesim.experiment.preparation import prepare_experiment
from edgesim.model.simulation import Simulation
from edgesim.plugins.api.period import Roster
from edgesim.predictors.ctr import Ctr
from edgesim.predictors.deepcachnet import DeepCachNet
from edgesim.predictors.learning.clickthrough import DENSE_ENCODERS
from edgesim.predictors.learning.offline import popularity_matrix
from edgesim.predictors.learning.parameters import ParameterStore
from edgesim.predictors.learning.svdfeature import SVDFeature
from edgesim.workloads.entities import CausalView
from tools.benchmarks.timing import measure_scenario
from tools.evaluation.harness import (
    JOB_COUNT,
    MOVIELENS_100K,
    SEED_COUNT,
    compare_policies,
    format_gain,
    format_hits_and_load,
    format_mean,
    format_settings,
    print_table,
    run_sections,
    tune_ewma,
)

_WARMUP_S = edgesim.seconds("2 d")
_FOLD_COUNT = 5
_NO_FEATURES_LABEL = "No features (`cf`)"


def _read_movielens() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the ratings of MovieLens 100K with their standard folds, the users and the items."""
    folds = [
        pd.read_csv(
            locate_file(f"ml-100k/u{fold + 1}.test", [Path()]),
            sep="\t",
            names=["user", "item", "popularity", "time"],
            dtype={"user": str, "item": str},
        ).assign(fold=fold)
        for fold in range(_FOLD_COUNT)
    ]
    workload = prepare_experiment(*load_scenario(MOVIELENS_100K)).workload
    stream = workload.create_stream(0)
    users, items = (
        CausalView(table).advance_to(workload.end_ns + 1) for table in (stream.users, stream.items)
    )
    return (
        pd.concat(folds),
        users.features.assign(user=users.ids),
        items.features.assign(item=items.ids),
    )


def _compute_rating_errors(fold: int) -> dict[str, list[float]]:
    """Return each feature set's RMSE on the ratings of `fold`, and on held-out items."""
    ratings, users, items = _read_movielens()
    matrices = {
        "Autoencoder codes": popularity_matrix(ratings, users, items, seed=fold),
        "Raw features": popularity_matrix(ratings, users, items, autoencoders=False),
        _NO_FEATURES_LABEL: popularity_matrix(ratings),
    }
    test_masks = [
        (ratings[column].astype(int) % _FOLD_COUNT == fold).to_numpy()
        for column in ("fold", "item")
    ]

    def compute_rmse(matrix: Any, is_test: Any) -> float:
        model = SVDFeature(ParameterStore(fold)).fit(matrix.select_entries(~is_test))
        test_set = matrix.select_entries(is_test)
        residuals = model.predict(test_set).clip(1, 5) - test_set.popularity
        return float(np.sqrt(np.mean(residuals**2)))

    return {
        name: [compute_rmse(matrix, mask) for mask in test_masks]
        for name, matrix in matrices.items()
    }


def measure_ratings() -> None:
    tasks = (joblib.delayed(_compute_rating_errors)(fold) for fold in range(_FOLD_COUNT))
    folds = joblib.Parallel(JOB_COUNT)(tasks)
    errors = {name: np.array([fold[name] for fold in folds]).T for name in folds[0]}
    baseline = errors[_NO_FEATURES_LABEL][1]
    print_table(
        ["SVDFeature with", "RMSE, five folds", "RMSE, held-out items", "Minus `cf`'s"],
        *(
            [name, format_mean(warm), format_mean(cold), format_mean(cold - baseline, "+.4f")]
            for name, (warm, cold) in errors.items()
        ),
    )


class _FeatureShuffler(edgesim.Predictor):
    """A mixin that permutes the features among the users, or items, that are new in a period."""

    def start(self) -> None:
        super().start()
        self._permutations = {"users": np.zeros(0, int), "catalogue": np.zeros(0, int)}

    def _shuffle_features(self, name: str, roster: Roster) -> Any:
        permutation = self._permutations[name]
        new_indices = self.context.rng.permutation(roster._owners[len(permutation) :].copy())
        self._permutations[name] = np.append(permutation, new_indices)
        return replace(roster, _owners=self._permutations[name])

    def observe(self, period: edgesim.Period) -> None:
        rosters = {
            name: self._shuffle_features(name, getattr(period, name)) for name in self._permutations
        }
        super().observe(replace(period, **rosters))  # type: ignore[safe-super]


class ShuffledDeepCachNet(_FeatureShuffler, DeepCachNet):
    pass


class ShuffledCtr(_FeatureShuffler, Ctr):
    pass


def measure_cold_start() -> None:
    ewma = tune_ewma("shot-noise")
    ewma_label = f"`ewma`, {format_settings(ewma)}"
    policies = {f"`{name}`": name for name in ("lru", "gdsf", "cosine")} | {
        ewma_label: ewma,
        "`cf`": "cf",
        "`deepcachnet`": "deepcachnet",
        "`deepcachnet`, `encoder: none`": {"use": "deepcachnet", "encoder": "none"},
        "`deepcachnet`, features shuffled": ShuffledDeepCachNet,
        "`ctr`": "ctr",
        "`ctr`, features shuffled": ShuffledCtr,
        "`ideal`, an offline reference": "ideal",
    }
    results = compare_policies("shot-noise", policies)
    rows = [
        [
            name,
            format_mean(runs["hit_ratio"], ".3f"),
            format_mean(runs["backhaul_load"], ".3f"),
            format_gain(runs["hit_ratio"], results["`cf`"]["hit_ratio"]),
            format_gain(runs["hit_ratio"], results[ewma_label]["hit_ratio"]),
            format_gain(runs["backhaul_load"], results[ewma_label]["backhaul_load"]),
        ]
        for name, runs in results.items()
    ]
    gain_titles = ["Hits over `cf`", "Hits over `ewma`", "Load over `ewma`"]
    print_table(["Policy", "Hit ratio", "Backhaul load", *gain_titles], *rows)


def measure_offloading() -> None:
    """Measure on a backhaul that is too slow to deliver most misses at their bit rate."""
    policies = {name: name for name in ("cf", "deepcachnet", "ctr")}
    overrides = {"network.backhaul.rate": "5 Mbit/s", "workload.size": "1 MB"}
    results = compare_policies("shot-noise", policies, overrides)
    baseline, metrics = results.pop("cf"), ["byte_hit_ratio", "backhaul_load", "satisfaction"]
    print_table(
        ["Over `cf`", "Offloading (byte hit ratio)", "Backhaul load", "Satisfaction"],
        *(
            [f"`{name}`", *(format_gain(runs[metric], baseline[metric]) for metric in metrics)]
            for name, runs in results.items()
        ),
    )


class AucRecordingCtr(Ctr):
    """Records each period's AUC before training on it.

    The positives are the requests for items under a day old, and each negative replaces the item
    with a random one under a day old.
    """

    def start(self) -> None:
        super().start()
        self.aucs: list[float] = []
        self._negative_rng = np.random.default_rng(0)

    def observe(self, period: edgesim.Period) -> None:
        release_times_s = period.catalogue.known_since
        start, stop = release_times_s.searchsorted([period.start - 86_400, period.start])
        if period.start >= _WARMUP_S:
            positives = period.requests[period.requests["item"].between(start, stop - 1)]
            random_items = self._negative_rng.integers(start, stop, len(positives))
            pairs = pd.concat([positives, positives.assign(item=random_items)])
            scores = self.score_requests(period, pairs)
            self.aucs.append(roc_auc_score(np.arange(len(scores)) < len(positives), scores))
        super().observe(period)


def _evaluate_dense_encoder(encoder: str, replication: int) -> list[float]:
    """Return the mean AUC, the hit ratio and the backhaul load of `ctr` with `dense: encoder`."""
    policy = {"use": AucRecordingCtr, "name": "ctr", "dense": encoder}
    experiment = prepare_experiment(*load_scenario("shot-noise", {"policies": [policy]}))
    simulation = Simulation(
        experiment.scenario,
        experiment.workload,
        experiment.topology,
        experiment.policy_configs[0],
        replication,
    )
    simulation.run()
    assert simulation.prefetch_controller
    predictor = simulation.prefetch_controller.score_source.predictor
    assert isinstance(predictor, AucRecordingCtr)
    counters = simulation.counters.totals
    totals = {name: counters[name][1:].sum() for name in counters.dtype.names or ()}
    return [
        float(np.mean(predictor.aucs)),
        totals["hits"] / totals["requests"],
        totals["backhaul_bytes"] / totals["requested_bytes"],
    ]


def measure_dense_encoders() -> None:
    results = {}
    for name in DENSE_ENCODERS:
        tasks = (joblib.delayed(_evaluate_dense_encoder)(name, seed) for seed in range(SEED_COUNT))
        results[name] = np.array(joblib.Parallel(JOB_COUNT)(tasks)).T
    baseline_aucs, baseline_hit_ratios, _ = results["memory"]
    rows = [
        [
            f"`{name}`",
            f"{aucs.mean():.4f}",
            format_mean(aucs - baseline_aucs, "+.4f"),
            f"{hit_ratios.mean():.4f}",
            format_mean(hit_ratios - baseline_hit_ratios, "+.4f"),
            f"{loads.mean():.3f}",
        ]
        for name, (aucs, hit_ratios, loads) in results.items()
    ]
    header = ["`dense:`", "AUC", "Minus `memory`'s", "Hit ratio", "Minus `memory`'s"]
    print_table([*header, "Backhaul load"], *rows)


def measure_regimes() -> None:
    regimes: dict[str, dict[str, Any]] = {
        "Ten times the requests": {
            "workload.rate": "2.5/s",
            "duration": "4 d",
            "workload.items": 34_200,
        },
        "Fewer, longer-lived, more unequal items": {
            "workload": {
                "kind": "shot-noise",
                "items": 30_000,
                "lifetime": "12 h",
                "popularity_spread": 1.5,
            },
            "network.cache": "0.5%",
        },
        "`explained: 0.35`": {"workload.explained": 0.35},
    }
    names, rows = ["ewma", "cf", "deepcachnet", "ideal"], []
    for label, overrides in regimes.items():
        results = compare_policies("shot-noise", {name: name for name in names}, overrides)
        gain = format_gain(results["deepcachnet"]["hit_ratio"], results["cf"]["hit_ratio"])
        rows.append([label, *map(format_hits_and_load, results.values()), gain])
    print_table(["Change", *(f"`{name}`" for name in names), "`deepcachnet` over `cf`"], *rows)


def measure_movielens() -> None:
    rows = []
    for label, scenario, half_life in [
        ("100K", MOVIELENS_100K, "30 d"),
        ("latest-small", "movielens", "730 d"),
    ]:
        policies: dict[str, Any] = {"ewma": {"use": "ewma", "half_life": half_life}}
        policies |= {name: name for name in ("cf", "deepcachnet", "ctr")}
        results = compare_policies(scenario, policies)
        rows.append([label, *map(format_hits_and_load, results.values())])
    print_table(["MovieLens", *(f"`{name}`" for name in policies)], *rows)


def measure_cost() -> None:
    def build_scenario(day_count: int, item_count: int, user_count: int) -> dict[str, Any]:
        return {
            "duration": f"{day_count} d",
            "period": "6 h",
            "replications": 1,
            "network": {"cache": "125 MB"},
            "workload": {"kind": "shot-noise", "items": item_count, "users": user_count},
        }

    scenarios = {
        "MovieLens 100K, daily": MOVIELENS_100K,
        "100,000 users and items, 28 periods": build_scenario(7, 100_000, 100_000),
        "28 periods": build_scenario(7, 50_000, 2000),
        "280 periods, same release rate": build_scenario(70, 381_600, 2000),
    }
    rows = []
    for label, scenario in scenarios.items():
        costs = [
            measure_scenario(scenario | {"policies": [name]}) for name in ("deepcachnet", "ctr")
        ]
        cells = (f"{elapsed_s:.0f} s, {peak_mb:,.0f} MB" for elapsed_s, peak_mb in costs)
        rows.append([label, *cells])
    print_table(["`edgesim run`", "`deepcachnet`", "`ctr`"], *rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        ratings=measure_ratings,
        cold_start=measure_cold_start,
        offloading=measure_offloading,
        dense=measure_dense_encoders,
        regimes=measure_regimes,
        movielens=measure_movielens,
        cost=measure_cost,
    )
