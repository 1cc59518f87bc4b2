"""Follows the tutorial: saves its files, and runs its commands as they are written."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import edgesim
from edgesim.benchmarking import datasets
from tests.support.examples import PAGES, TUTORIAL_PAGE
from tests.support.helpers import invoke_cli, write_file

SCENARIO_PART, PREDICTOR_PART = PAGES[TUTORIAL_PAGE].split("## Write a predictor")


def follow_steps(text):
    for name, content in re.findall(r"Save \w+ as `([\w.]+)`.*?```\w+\n(.*?)```", text, re.S):
        write_file(name, content)
    for command in re.findall(r"^edgesim (.*)", text, re.M):
        result = invoke_cli(*shlex.split(command))
        assert result.exit_code == 0, (command, result.output)


def test_scenario_part_runs():
    follow_steps(SCENARIO_PART)
    hit_ratios = edgesim.load("sweep").query("policy == 'lru' and replication == 0").hit_ratio
    assert len(hit_ratios) == 4
    assert hit_ratios.is_monotonic_increasing


@pytest.mark.usefixtures("single_thread")
def test_predictor_part_leads_to_a_table(monkeypatch):
    # The benchmark runs every baseline, on a twentieth of the items and requests.
    (dataset,) = [entry for entry in datasets.DATASETS if entry.name == "shot-noise"]
    source = dataset.source | {"items": 1000, "rate": "0.025/s"}
    monkeypatch.setattr(datasets, "DATASETS", [replace(dataset, source=source, cache="20 MB")])
    follow_steps(PREDICTOR_PART)
    results = edgesim.load("gru")
    means = results.groupby("policy")[["hit_ratio", "ndcg@10"]].mean()
    assert means.hit_ratio["Gru"] > means.hit_ratio["lru"] + 0.05
    assert means["ndcg@10"]["Gru"] > 0.8 * means["ndcg@10"]["ewma"]
    losses = results.records.query("name == 'loss' and replication == 0").value
    assert losses.iloc[-1] < losses.iloc[0]
    assert (~results.request_log.is_warmup).sum() == results.requests.sum()
    assert pd.read_csv("tuned/trials.csv").is_best.sum() == 2
    assert "Gru" in pd.read_csv("leaderboard/leaderboard.csv").policy.tolist()
    assert "Gru" in Path("sizes/figures/table.tex").read_text()
