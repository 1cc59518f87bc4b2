"""Compare edgesim's `lru` with nginx and Varnish, each on the log that it wrote itself.

The servers and an origin run on loopback. With the defaults, all cases take 15 minutes.
"""

import signal
import tempfile
from pathlib import Path

import pandas as pd

from tools.evaluation.harness import create_parser, print_table
from tools.evaluation.real_caches.cases import CASES
from tools.evaluation.real_caches.comparison import compare_recording
from tools.evaluation.real_caches.processes import find_program
from tools.evaluation.real_caches.recording import ORIGIN_BYTES, record_cases
from tools.evaluation.real_caches.workload import KINDS, MAX_REQUEST_COUNT

_MAX_SEED_COUNT = 10
_COLUMNS = [
    *("Server's hit ratio", "edgesim's", "Difference", "Worst seed"),
    *("Origin's MB", "edgesim's", "Difference"),
]


def _format_comparison(counts: pd.DataFrame) -> list[str]:
    """Return the values of `_COLUMNS` for `counts`, whose index has the level `seed`."""
    by_seed = counts.groupby("seed").sum()
    differences = (by_seed["model_hits"] - by_seed["server_hits"]) / by_seed["requests"]
    mean = by_seed.mean()
    return [
        f"{mean['server_hits'] / mean['requests']:.3f}",
        f"{mean['model_hits'] / mean['requests']:.3f}",
        f"{(mean['model_hits'] - mean['server_hits']) / mean['requests']:+z.3f}",
        f"{max(differences, key=abs):+z.3f}",
        f"{mean['server_bytes'] / 1e6:.1f}",
        f"{mean['model_bytes'] / 1e6:.1f}",
        f"{mean['model_bytes'] / mean['server_bytes'] - 1:+z.1%}",
    ]


def print_comparisons(names: list[str], seeds: list[int], log_directory: Path) -> None:
    """Print the totals of the recorded cases `names`, and then a table by kind for each."""
    tables = {
        name: pd.concat(
            {
                seed: compare_recording(CASES[name], log_directory / name / str(seed))
                for seed in seeds
            },
            names=["seed"],
        )
        for name in names
    }
    print_table(
        ["Case", *_COLUMNS],
        *([f"`{name}`", *_format_comparison(table)] for name, table in tables.items()),
    )
    for name, table in tables.items():
        groups = dict(list(table.groupby("prefix")))
        print_table(
            [f"`{name}`", *_COLUMNS],
            *(
                [kind.label, *_format_comparison(groups[prefix])]
                for prefix, kind in KINDS.items()
                if prefix in groups
            ),
        )


def main() -> None:
    parser = create_parser(__doc__, CASES)
    parser.add_argument("--requests", type=int, default=3000, help="Per run. Default: 3000.")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[11, 12, 13], help="A run for each."
    )
    parser.add_argument(
        "--logs", type=Path, help="Keep the logs in this directory, and reuse those that it has."
    )
    arguments = parser.parse_args()
    if not 1 <= arguments.requests <= MAX_REQUEST_COUNT:
        parser.error(f"--requests is {arguments.requests}; expected 1 to {MAX_REQUEST_COUNT}.")
    if len(arguments.seeds) > _MAX_SEED_COUNT:
        parser.error(f"--seeds has {len(arguments.seeds)} values; the limit is {_MAX_SEED_COUNT}.")
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # Stop the servers, as on Ctrl-C.
        signal.signal(signal_number, signal.default_int_handler)

    with tempfile.TemporaryDirectory() as default_directory:
        log_directory = arguments.logs or Path(default_directory)
        runs = {
            directory: (CASES[name], seed)
            for name in arguments.sections
            for seed in arguments.seeds
            if not ((directory := log_directory / name / str(seed)) / ORIGIN_BYTES).exists()
        }
        programs = {program for case, _ in runs.values() for program in case.server.programs}
        if missing := sorted(program for program in programs if not find_program(program)):
            parser.error(f"Not installed: {', '.join(missing)}. Install them, or name other cases.")
        record_cases(runs, arguments.requests)
        print_comparisons(arguments.sections, arguments.seeds, log_directory)


if __name__ == "__main__":
    main()
