"""Compare `auto`, with default settings, with the best eviction policy on public traces."""

import time
import warnings
from typing import Any

import edgesim
from edgesim.model.prefetch.reference_runs import REFERENCE_POLICIES
from tools.evaluation.harness import create_parser, format_hits_and_load, print_table
from tools.evaluation.real_traffic import REAL_TRACES


def measure_trace(name: str) -> list[str]:
    scenario = REAL_TRACES[name].build_scenario()

    def run_policies(*policies: Any, **keys: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Skipped rows.
            return edgesim.run(scenario | {"policies": list(policies)} | keys, jobs=1).runs

    runs = run_policies(*REFERENCE_POLICIES["best-eviction"], "belady")
    best, belady = runs.iloc[:-1].nlargest(1, "hit_ratio"), runs.iloc[-1:]
    budget = best["backhaul_load"].item()
    ewma = run_policies({"use": "ewma", "placement": "thrifty", "budget": budget})
    start_s = time.process_time()
    auto = run_policies("auto")
    elapsed_s = time.process_time() - start_s
    gain, gap = (rows["hit_ratio"].item() - best["hit_ratio"].item() for rows in (auto, belady))
    results = (format_hits_and_load(rows, 3) for rows in (best, ewma, auto, belady))
    return [
        name,
        f"`{best['policy'].item()}` {next(results)}",
        *results,
        f"{gain / best['hit_ratio'].item():+.1%}",
        f"{gain / gap:.1%}" if gap > 0 else "",
        f"{elapsed_s:.1f}",
    ]


if __name__ == "__main__":
    trace_names = create_parser(__doc__, REAL_TRACES).parse_args().sections
    edgesim.run(
        "shot-noise", set={"policies": ["auto"], "duration": "3 h", "warmup": "1 h"}, jobs=1
    )
    header = ["", "Best eviction", "`ewma`", "`auto`", "`belady`", "Gain", "Gap closed", "CPU s"]
    print_table(header, *map(measure_trace, trace_names))
