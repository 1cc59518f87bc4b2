"""Time every feature from Python and from the command line, at three sizes of input.

Times are CPU seconds, without compilation. The cases are in `feature_cases.py`.
"""

import argparse
import contextlib
import gc
import os
import tempfile
import time
import timeit
import warnings
from collections.abc import Iterator

from tools.benchmarks.feature_cases import CASES, BenchmarkJob, JobFactory
from tools.benchmarks.timing import EDGESIM_COMMAND, measure_process

SMALL_SIZE, BASE_SIZE, LARGE_SIZE = 1, 10, 100


@contextlib.contextmanager
def open_job(create_job: JobFactory, size: int) -> Iterator[BenchmarkJob]:
    """Yield the job of `size`, in a new working directory that has its input files."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield create_job(size)


def measure_call(job: BenchmarkJob) -> str:
    """Return the CPU seconds of the faster of two calls, since the first may import and compile."""
    return f"{min(timeit.repeat(job.call, gc.enable, time.process_time, repeat=2, number=1)):.2f}"


def measure_command_line(job: BenchmarkJob) -> list[str]:
    measurement = measure_process([*EDGESIM_COMMAND, *job.arguments])
    return [f"{measurement.cpu_s:.1f}", f"{measurement.peak_mb:,.0f}"]


def measure_case(create_job: JobFactory) -> list[str]:
    """Return the cells of one row of the table."""
    cells = []
    for size in (SMALL_SIZE, BASE_SIZE):
        with open_job(create_job, size) as job:
            cells.append(measure_call(job))
    with open_job(create_job, LARGE_SIZE) as job:
        return [*cells, *measure_command_line(job)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="Run only the cases whose name contains one.")
    words = parser.parse_args().words
    warnings.simplefilter("ignore")
    print("| Case | Python, a tenth | Python | Command, ten times | Peak MB |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["EDGESIM_CACHE"] = cache_directory
        for name, create_job in CASES.items():
            if not words or any(word in name for word in words):
                print(f"| {' | '.join([name, *measure_case(create_job)])} |", flush=True)


if __name__ == "__main__":
    main()
