"""Shared by the evaluation scripts: policy comparisons, Markdown tables and the command line."""

import argparse
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

import edgesim
from edgesim.results.summary import compute_half_width

SEED_COUNT = 5
JOB_COUNT = 2
HALF_LIVES = ("30 min", "1 h", "2 h", "4 h", "8 h", "1 d", "4 d", "15 d", "30 d", "60 d")
MOVIELENS_100K = {
    "warmup": "30 d",
    "period": "1 d",
    "network": {"cells": 7, "cache": "100 items"},
    "workload": {"kind": "movielens", "path": "ml-100k"},
}


def format_mean(samples: Any, format_spec: str = ".4f") -> str:
    """Return the mean of `samples` with the half-width of its 95% confidence interval."""
    samples = np.asarray(samples, float)
    return (
        f"{samples.mean():{format_spec}} ± {compute_half_width(samples):{format_spec.lstrip('+')}}"
    )


def format_gain(samples: Any, baseline: Any) -> str:
    """Return the relative gain of `samples` over `baseline`, paired by seed, in percent."""
    return format_mean(np.asarray(samples) / np.asarray(baseline) - 1, "+.1%")


def format_hits_and_load(runs: pd.DataFrame, load_decimals: int = 2) -> str:
    """Return "<mean hit ratio> at <mean backhaul load>" for `runs`."""
    return f"{runs['hit_ratio'].mean():.3f} at {runs['backhaul_load'].mean():.{load_decimals}f}"


def format_settings(policy: Mapping[str, Any]) -> str:
    """Return the settings of `policy` other than `use` and `placement`."""
    return ", ".join(
        f"{key} {value}" for key, value in policy.items() if key not in ("use", "placement")
    )


def print_table(header: Sequence[object], *rows: Sequence[object]) -> None:
    """Print a Markdown table."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)


def compare_policies(
    scenario: Any, policies: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> dict[str, pd.DataFrame]:
    """Run `policies` on `scenario`, and return the runs of each by name, one row per seed."""
    entries = [
        (policy if isinstance(policy, dict) else {"use": policy}) | {"name": name}
        for name, policy in policies.items()
    ]
    settings = {"replications": SEED_COUNT, "policies": entries, **(overrides or {})}
    runs = edgesim.run(scenario, set=settings, jobs=JOB_COUNT).runs
    return {name: runs[runs["policy"] == name] for name in policies}


def tune_ewma(
    scenario: Any, overrides: Mapping[str, Any] | None = None, placement: str = "top"
) -> dict[str, Any]:
    """Return the `ewma` policy with the highest hit ratio, tuning `half_life` and then `pooling`.

    It is tuned on the scored requests themselves, so it is an optimistic baseline.
    """

    def select_best(candidates: list[dict[str, Any]]) -> dict[str, Any]:
        policies = {str(index): candidate for index, candidate in enumerate(candidates)}
        results = compare_policies(scenario, policies, overrides)
        return candidates[int(np.argmax([runs["hit_ratio"].mean() for runs in results.values()]))]

    default = {"use": "ewma", "placement": placement}
    best = select_best([default, *(default | {"half_life": value} for value in HALF_LIVES)])
    return select_best([best, *(best | {"pooling": value} for value in (0.85, 0.6, 0.3, 0))])


def create_parser(description: str | None, sections: Collection[str]) -> argparse.ArgumentParser:
    """Return a parser whose positional arguments, `sections`, select the sections to run."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "sections", nargs="*", choices=sections, default=list(sections), help="Default: all."
    )
    return parser


def run_sections(description: str | None, **sections: Callable[[], None]) -> None:
    """Run the `sections` that the command line names, or all of them."""
    for name in create_parser(description, sections).parse_args().sections:
        sections[name]()


def run_available_sections(
    sections: Mapping[str, Callable[[], None]], names: Sequence[str]
) -> None:
    """Run the `sections` in `names`, and skip each one whose input is missing."""
    for name in names:
        print(f"\n{name}", flush=True)
        try:
            sections[name]()
        except edgesim.InputError as error:
            print(f"Skipped: {error}")
