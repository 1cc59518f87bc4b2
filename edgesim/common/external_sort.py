"""The merge step of an external sort, for more rows than fit in memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from edgesim.common import columns
from edgesim.common.arrays import Array

_SAMPLES_PER_PARTITION = 1024


def partition_runs(runs: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
    """Yield the rows of `runs` in partitions of ascending keys, which the caller must sort.

    Each run has some rows of every column, sorted by the first column, which is the key. Equal keys
    share a partition, in their original order. Apart from such ties, a partition has about
    `MAX_RESIDENT_ROWS` rows.
    """
    sample_stride = max(columns.MAX_RESIDENT_ROWS // _SAMPLES_PER_PARTITION, 1)
    sample_count = columns.MAX_RESIDENT_ROWS // sample_stride
    run_starts, samples = [0], []

    def sample_run(run: Sequence[Array]) -> Sequence[Array]:
        run_starts.append(run_starts[-1] + len(run[0]))
        samples.append(run[0][::sample_stride].copy())
        return run

    stored = columns.build_columns(map(sample_run, runs), may_spill=True)
    splitters = np.unique(np.sort(np.concatenate(samples))[sample_count::sample_count])
    cuts_by_run = [
        [start, *(start + stored[0][start:stop].searchsorted(splitters)).tolist(), stop]
        for start, stop in itertools.pairwise(run_starts)
    ]
    for index in range(len(splitters) + 1):
        spans = [slice(*cuts[index : index + 2]) for cuts in cuts_by_run]
        yield [np.concatenate([column[span] for span in spans]) for column in stored]
