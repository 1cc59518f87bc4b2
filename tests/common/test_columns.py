"""Columns in temporary files, against the same operations on arrays."""

import copy
import logging
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from edgesim.common import columns, file_arrays
from edgesim.common.external_sort import partition_runs

pytestmark = pytest.mark.usefixtures("short_resident_columns")

VALUES = np.sort(np.random.default_rng(0).integers(400, size=1000))


def build_column(values):
    return columns.build_columns(columns.iterate_chunks(values), may_spill=True)[0]


def test_lazy_column_reads_like_an_array():
    stored = columns.slice_column(build_column(VALUES), slice(5, 900))
    column, expected = columns.map_columns(np.add, stored, stored), 2 * VALUES[5:900]
    assert columns.is_lazy(column)
    for index in (0, -1, np.s_[:], np.s_[700:2000], np.s_[9:3], np.s_[1::50], np.array([7, 3, 7])):
        assert np.array_equal(column[index], expected[index])
    for values in (-1, 300, 1000, np.array([500, 2, 301]), np.zeros(0, int)):
        for side in ("left", "right"):
            assert np.array_equal(
                column.searchsorted(values, side), expected.searchsorted(values, side)
            )
    assert np.array_equal(copy.deepcopy(column), expected)  # It uses the pickle protocol.


@pytest.mark.parametrize("free_bytes", [0, 4003, VALUES.nbytes - 1])
def test_column_returns_to_memory_when_a_write_fails(free_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    logging.disable()  # The log may go to a file.
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, limits[1]))
    try:
        column = build_column(VALUES)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        logging.disable(logging.NOTSET)
    assert not columns.is_lazy(column)
    assert np.array_equal(column, VALUES)


def test_disk_is_preferred_to_a_memory_file_system(monkeypatch, tmp_path):
    for name in ("memory", "disk", "other"):
        (tmp_path / name).mkdir()
    mounts = {"/": "ext4", str(tmp_path / "memory"): "tmpfs"}
    partitions = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: partitions)
    monkeypatch.setattr(file_arrays, "_DISK_DIRECTORY", "disk")
    assert file_arrays.select_disk_directory(str(tmp_path / "memory")) == "disk"
    assert file_arrays.select_disk_directory(str(tmp_path / "other")) == str(tmp_path / "other")


def test_partitions_are_short_and_give_a_stable_sort():
    keys = np.random.default_rng(1).permutation(VALUES)

    def sort_rows(rows):
        return [column[np.argsort(rows[0], stable=True)] for column in rows]

    runs = map(sort_rows, columns.iterate_chunks(keys, np.arange(1000), chunk_rows=100))
    partitions = list(map(sort_rows, partition_runs(runs)))
    assert max(len(keys) for keys, _ in partitions) < 2 * columns.MAX_RESIDENT_ROWS
    order = np.concatenate([rows for _, rows in partitions])
    assert np.array_equal(order, np.argsort(keys, stable=True))
