"""The bundled default scenario compares the published methods fairly."""

import pytest

import edgesim
from edgesim.plugins.registry import BUILT_IN_POLICIES


def test_published_methods_run_at_the_backhaul_load_of_lru():
    results = edgesim.run(set={"replications": 1})
    runs = results.runs.set_index("policy")
    predictors = runs.loc[["deepcachnet", "federated", "auto"]]
    assert predictors.placement.eq("thrifty").all()
    assert (predictors.backhaul_load / runs.backhaul_load["lru"]).between(0.95, 1).all()
    assert (predictors.hit_ratio > runs.hit_ratio["gdsf"]).all()
    assert results.links.query("kind == 'backhaul'").utilisation.min() > 0.1
    errors = results.forecasts.groupby("model").nrmse_mean.mean()
    assert errors.idxmin() == "dmtp"
    assert results.notes == []  # In particular, dmtp did not fall back to its pooled network.


def test_gdsf_is_the_eviction_policy_with_the_most_hits():
    policies = [name for name, entry in BUILT_IN_POLICIES.items() if entry.kind == "eviction"]
    runs = edgesim.run(set={"replications": 1, "policies": policies, "forecasters": []})
    assert runs.policy[runs.hit_ratio.idxmax()] == "gdsf"
    loads = runs.set_index("policy").backhaul_load
    assert loads["gdsf"] == pytest.approx(loads["lru"], rel=0.01)
