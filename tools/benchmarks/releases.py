"""Time whole commands in this checkout and in another, side by side.

Both checkouts need the `.venv` that `tools/setup` creates. Run it on an idle machine. A ratio is
the baseline's figure divided by this checkout's, so it is above 1 if this checkout is faster.
"""

import argparse
import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from edgesim.config.search_paths import locate_file
from tools.benchmarks.feature_cases import write_loads, write_trace
from tools.benchmarks.replay import generate_rows, write_long_trace
from tools.benchmarks.timing import Measurement, measure_process
from tools.evaluation.real_traffic import REAL_TRACES

CHECKOUT = Path(__file__).parents[2]


class Case(NamedTuple):
    """A program that both checkouts can run. Each run starts in an empty working directory."""

    arguments: Sequence[str]  # Of the interpreter. "{inputs}" and "{checkout}" are replaced.
    write_inputs: Callable[[], object] | None = None  # Called once, in the directory "{inputs}".
    is_cold: bool = False  # Whether each run starts with empty caches of Numba, pip and uv.
    setup_arguments: Sequence[str] = ()  # Like `arguments`, run untimed before each run.


def create_command_case(command_line: str, **fields: Any) -> Case:
    """Return the case `edgesim COMMAND_LINE`, whose arguments must not contain spaces."""
    return Case(["-m", "edgesim", *command_line.split()], **fields)


def create_run_case(scenario: Mapping[str, Any], options: str = "--jobs 1", **fields: Any) -> Case:
    """Return the case `edgesim run SCENARIO OPTIONS`."""
    return create_command_case(
        f"run {{inputs}}/scenario.yaml {options}",
        write_inputs=lambda: Path("scenario.yaml").write_text(json.dumps(scenario)),
        **fields,
    )


def repeat_case(case: Case) -> Case:
    """Return a case that times the second run of `case` in one working directory."""
    return case._replace(setup_arguments=case.arguments)


_SHORT_SCENARIO = {
    "duration": "10 min",
    "replications": 1,
    "network": {"cells": 3, "cache": "50 items"},
    "workload": {"kind": "zipf", "items": 1000, "rate": "1/s"},
    "policies": ["lru"],
}
_SHORT_RUN = create_run_case(_SHORT_SCENARIO, "")
_SHORT_REPLAY = create_command_case(
    "replay {inputs}/requests.csv --policy lru --capacity 10%",
    write_inputs=lambda: write_trace(1),
)
_FORECAST_RUN = create_run_case(
    _SHORT_SCENARIO
    | {"duration": "14 d", "warmup": "7 d", "replications": 4, "forecasters": ["auto", "lstm"]}
    | {"workload": {"kind": "shot-noise", "items": 2000, "rate": "0.02/s"}},
    "--jobs 2 --out results",
)
_START_PROGRAM = """
import subprocess
subprocess.run(["git", "clone", "--quiet", "{checkout}", "."], check=True)
subprocess.run(["bash", "tools/start"], check=True)
"""
_SHOT_NOISE_SCENARIO = {  # 150,000 requests.
    "duration": "7 d",
    "warmup": "2 d",
    "replications": 1,
    "network": {"cells": 7, "cache": "0.25%"},
    "workload": {
        "kind": "shot-noise",
        "items": 50_000,
        "users": 2000,
        "rate": "0.25/s",
        "lifetime": "6 h",
        "size": "100 MB",
    },
    "period": "1 h",
}
_MANY_CELLS_SCENARIO = _SHORT_SCENARIO | {
    "duration": "12 h",
    "period": "1 h",
    "network": {"cells": 100, "cache": "100 items"},
    "workload": {"kind": "zipf", "items": 50_000, "users": 10_000, "rate": "5/s"},
    "policies": ["federated"],
}


def _create_joint_case(cell_count: int) -> Case:
    """Return a case with one plan for `cell_count` cells, and 54 requests in each."""
    network = {"cells": cell_count, "cache": "100 items", "neighbours": True}
    return create_run_case(
        _SHORT_SCENARIO
        | {
            "duration": "90 min",
            "period": "1 h",
            "network": network | {"core": {"rate": "1 Tbit/s"}},
        }
        | {"workload": {"kind": "zipf", "items": 10_000, "rate": f"{cell_count / 100}/s"}}
        | {"policies": [{"use": "ewma", "placement": "joint"}]}
    )


def _write_kuairand_scenario() -> None:
    scenario = REAL_TRACES["kuairand"].build_scenario()
    scenario["policies"] = ["deepcachnet"]
    workload = scenario["workload"] = {"kind": "trace", **scenario["workload"]}
    for key, table in workload.items():
        if isinstance(table, pd.DataFrame):
            workload[key] = f"{key}.parquet"
            table.to_parquet(workload[key])
    Path("scenario.yaml").write_text(json.dumps(scenario))


def _copy_milan_split() -> None:
    for name in ("new_cells.csv", "pretrain.csv"):
        shutil.copy(locate_file(f"milan/{name}", []), name)


def _create_stream_case(request_count: int) -> Case:
    def write_inputs() -> None:
        write_long_trace("requests.csv", request_count)
        scenario = {"workload": {"kind": "trace", "path": "requests.csv"}, "policies": ["lru"]}
        Path("scenario.yaml").write_text(json.dumps(scenario))

    return create_command_case("run {inputs}/scenario.yaml", write_inputs=write_inputs)


def _create_replay_case(policies: Sequence[str], percentages: Iterable[int]) -> Case:
    """Replay 10 million requests for 10,000 items of mixed sizes."""
    options = [f"--policy={name}" for name in policies] + [f"--capacity={p}%" for p in percentages]
    return create_command_case(
        f"replay {{inputs}}/trace.bin {' '.join(options)}",
        write_inputs=lambda: generate_rows(10_000, has_mixed_sizes=True)[0].tofile("trace.bin"),
    )


CASES = {
    "start": Case(["-c", _START_PROGRAM], is_cold=True),
    "compile-kernel": _SHORT_RUN._replace(is_cold=True),
    "compile-auto": create_run_case(
        _SHORT_SCENARIO | {"period": "1 min", "policies": ["auto"]}, "", is_cold=True
    ),
    "compile-replay": _SHORT_REPLAY._replace(is_cold=True),
    "startup-help": create_command_case("--help"),
    "startup-list": create_command_case("list"),
    "startup-run": _SHORT_RUN,
    "startup-python": Case(["-c", f"import edgesim; edgesim.run({_SHORT_SCENARIO})"]),
    "startup-replay": _SHORT_REPLAY,
    "startup-forecast": create_command_case(
        "forecast {inputs}/loads.csv --model last", write_inputs=lambda: write_loads(2, 3)
    ),
    "tiny-runs": create_run_case(
        _SHORT_SCENARIO | {"replications": 1000}, "--jobs 1 --out results"
    ),
    "tiny-points": create_run_case(
        _SHORT_SCENARIO
        | {"sweep": {"network.cache": [f"{size} items" for size in range(1, 1001)]}},
        "--jobs 1 --out results",
    ),
    "forecasters": _FORECAST_RUN,
    "forecasters-resumed": repeat_case(_FORECAST_RUN),
    "dmtp": create_command_case(
        "forecast {inputs}/new_cells.csv --pretrain {inputs}/pretrain.csv --model dmtp",
        write_inputs=_copy_milan_split,
    ),
    **{
        f"learned-{name}": create_run_case(_SHOT_NOISE_SCENARIO | {"policies": [name]})
        for name in ("deepcachnet", "ctr", "federated")
    },
    "kuairand": create_command_case(
        "run {inputs}/scenario.yaml --jobs 1", write_inputs=_write_kuairand_scenario
    ),
    "replay-curve": _create_replay_case(["lru"], range(1, 51)),
    "replay-policies": _create_replay_case(
        ["lru", "fifo", "slru", "sieve", "arc", "s3fifo"], [1, 10]
    ),
    **{f"stream-{count}m": _create_stream_case(count * 10**6) for count in (10, 100)},
    "federated-memory": create_run_case(_MANY_CELLS_SCENARIO),
    **{f"joint-{count}": _create_joint_case(count) for count in (1000, 3000, 10_000)},
}


def measure_case(case: Case, checkout: Path, input_directory: str) -> Measurement:
    """Run `case` once with the interpreter of `checkout`."""

    def run_interpreter(arguments: Sequence[str], **options: Any) -> Measurement:
        expanded_arguments = (
            argument.replace("{inputs}", input_directory).replace("{checkout}", str(checkout))
            for argument in arguments
        )
        interpreter = str(checkout / ".venv/bin/python")
        return measure_process([interpreter, "-P", *expanded_arguments], **options)

    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as cache:
        environment = os.environ.copy()
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        if case.is_cold:
            environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)
            for tool in ("NUMBA", "PIP", "UV"):
                environment[f"{tool}_CACHE_DIR"] = f"{cache}/{tool}"
        if case.setup_arguments:
            run_interpreter(case.setup_arguments, cwd=directory, env=environment)
        return run_interpreter(case.arguments, cwd=directory, env=environment)


def compare_checkouts(
    case: Case, checkouts: Sequence[Path], repeat_count: int
) -> list[Measurement]:
    """Return each checkout's minimum over `repeat_count` runs, which alternate between them."""
    with tempfile.TemporaryDirectory() as input_directory:
        if case.write_inputs:
            with contextlib.chdir(input_directory):
                case.write_inputs()
        rounds = [
            [measure_case(case, checkout, input_directory) for checkout in checkouts]
            for _ in range(1 if case.is_cold else repeat_count)
        ]
    return [Measurement(*map(min, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]


def format_figures(current: float, baseline: float | None = None) -> str:
    def format_figure(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    if baseline is None:
        return format_figure(current)
    return f"{format_figure(current)} | {format_figure(baseline)} | {baseline / current:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}")
    parser.add_argument("cases", nargs="*", help="Names of cases, or prefixes that end at a dash.")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="The other checkout.")
    parser.add_argument(
        "--repeat", type=int, default=3, help="Runs of each warm case. The first may compile."
    )
    options = parser.parse_args()
    selections = {
        prefix: [name for name in CASES if f"{name}-".startswith(f"{prefix}-")]
        for prefix in options.cases
    }
    if unknown := [prefix for prefix, names in selections.items() if not names]:
        parser.error(f"unknown case {unknown[0]!r}")
    checkouts = [CHECKOUT, *([options.baseline.resolve()] if options.baseline else [])]
    suffixes = ("", " | Baseline | Ratio")[len(checkouts) - 1]
    header = f"| Case | Wall s{suffixes} | CPU s{suffixes} | Peak MB{suffixes} |"
    print(header, "|---" * (header.count("|") - 1) + "|", sep="\n")
    for name in [name for names in selections.values() for name in names] or CASES:
        measurements = compare_checkouts(CASES[name], checkouts, options.repeat)
        cells = [format_figures(*figures) for figures in zip(*measurements, strict=True)]
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
