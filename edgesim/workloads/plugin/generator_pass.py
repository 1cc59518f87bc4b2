"""One pass of a workload plug-in over a replication. Each pass has its own instance."""

import contextlib
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from edgesim.common import seeds, units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, PluginError
from edgesim.kernel.requests import NO_REQUESTS, Requests
from edgesim.plugins.api.recording import RecordSource, RunScope
from edgesim.plugins.api.workload import WorkloadContext, WorkloadGenerator
from edgesim.plugins.lifecycle import create_plugin_error
from edgesim.plugins.loader import PluginSpec
from edgesim.workloads.plugin import output_validation
from edgesim.workloads.plugin.output_validation import Dimensions

_DEFAULT_USER_COUNT = 100_000
_TARGET_SPAN_REQUESTS = 1_000_000
_MAX_SAMPLE_SPANS = 100
_SPAN_CHOICES_S = [seconds for seconds in range(1, 3601) if 3600 % seconds == 0]


@contextlib.contextmanager
def attribute_errors(spec: PluginSpec, method_name: str = "", *interval_ns: int) -> Iterator[None]:
    """Raise any exception as an `InputError`, since an invalid workload fails every policy."""
    try:
        yield
    except (Exception, SystemExit) as error:
        arguments = ", ".join(f"{time_ns / units.SECOND:.15g}" for time_ns in interval_ns)
        call = f"{method_name}({arguments})" if interval_ns else method_name
        message = str(create_plugin_error(spec, call, None, error))
        raise InputError(message, ErrorCode.INVALID_PLUGIN) from error


@dataclass(frozen=True)
class GeneratorFactory:
    """Creates started instances of a workload plug-in, in any process."""

    spec: PluginSpec
    seed: int
    cell_count: int
    end_ns: int

    def create_rng(self, replication: int, stream_name: str) -> np.random.Generator:
        return seeds.create_rng(self.seed, replication, f"workload/{stream_name}")

    def start_generator(self, replication: int, scope: RunScope | None = None) -> WorkloadGenerator:
        with attribute_errors(self.spec, "start"):
            generator: WorkloadGenerator = self.spec.create_factory()()
            generator.context = WorkloadContext(
                cells=self.cell_count,
                period=math.inf,
                epoch=0.0,
                capacity=0,
                counts_items=False,
                rng=self.create_rng(replication, "plugin"),
                replication=replication,
                duration=self.end_ns / units.SECOND,
                _scope=scope,
                _source=RecordSource("workload"),
            )
            generator.start()
        return generator

    def compute_default_span_ns(self) -> int:
        """Return the longest divisor of an hour that is short enough for the setting `rate`."""
        rate = self.spec.settings.get("rate", 0)
        spans_s = (span_s for span_s in _SPAN_CHOICES_S if rate * span_s <= _TARGET_SPAN_REQUESTS)
        return max(spans_s, default=1) * units.SECOND


class PluginReplication:
    """The state that all passes over one replication share.

    Attributes:
        optional_columns: Those of `user` and `cell` that the requests have. None until a span has
            had a request.
    """

    def __init__(
        self, factory: GeneratorFactory, index: int, optional_columns: list[str] | None = None
    ) -> None:
        self.factory, self.index, self.optional_columns = factory, index, optional_columns
        generator = factory.start_generator(index)
        with attribute_errors(factory.spec):
            self.dimensions: Dimensions = output_validation.read_dimensions(generator)
            self.tables = output_validation.read_tables(generator, self.dimensions)
        self.user_count = self.dimensions.user_count or _DEFAULT_USER_COUNT
        self.span_ns = self.dimensions.span_ns or factory.compute_default_span_ns()
        self._checksums: list[int] = []  # By span.
        self._scope: RunScope | None = None

    def attach_scope(self, scope: RunScope) -> None:
        self._scope = scope

    def detach_scope(self) -> RunScope | None:
        """Return any attached scope once, so that only one pass records values."""
        scope, self._scope = self._scope, None
        return scope

    @cached_property
    def item_order(self) -> Array:
        """The plug-in's index of each item. The order is random, apart from the release times."""
        order = self.factory.create_rng(self.index, "ranks").permutation(self.dimensions.item_count)
        releases_ns = self.tables.release_times_ns
        return order if releases_ns is None else order[np.argsort(releases_ns[order], stable=True)]

    @cached_property
    def item_indices(self) -> Array:
        """The inverse of `item_order`."""
        return np.argsort(self.item_order).astype(np.uint32)

    @cached_property
    def cell_user_counts(self) -> Array:
        cell_count = self.factory.cell_count
        return np.asarray(-((np.arange(cell_count) - self.user_count) // cell_count))

    def sample_cell_users(self, rng: np.random.Generator, cells: Array) -> Array:
        """Return a random user whose home cell is each of `cells`."""
        users = cells + self.factory.cell_count * rng.integers(self.cell_user_counts[cells])
        return np.asarray(users, np.uint32)

    def sample_users(self, rng: np.random.Generator, count: int) -> Array:
        return rng.integers(self.user_count, size=count, dtype=np.uint32)

    def get_home_cells(self, users: Array) -> Array:
        return np.asarray(users % np.uint32(self.factory.cell_count))

    def validate_span(self, span_index: int, columns: dict[str, Array]) -> None:
        """Raise `PluginError` if `columns` contradict another pass or span, or a release time."""
        checksum = 0
        for values in columns.values():
            checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
        if span_index == len(self._checksums):
            self._checksums.append(checksum)
        if checksum != self._checksums[span_index]:
            raise PluginError(
                "returned different requests when it was repeated with the same seed; draw random "
                "numbers only from self.context.rng, and keep all state on self"
            )
        if not len(columns["time"]):
            return
        names: list[str] = [name for name in ("user", "cell") if name in columns]
        if self.optional_columns not in (None, names):
            raise PluginError(
                f"returned the optional columns {names}, but "
                f"{self.optional_columns} in another span"
            )
        self.optional_columns = names
        if (releases_ns := self.tables.release_times_ns) is not None:
            output_validation.validate_releases(columns["time"], columns["item"], releases_ns)


class GeneratorPass:
    """Generates a replication's spans in order. Its results have the shuffled item indices.

    Attributes:
        requests: Those of the current span, which ends at `stop_ns`.
    """

    def __init__(self, replication: PluginReplication, scope: RunScope | None = None) -> None:
        """The values that the generator records go to `scope`, if there is one."""
        self._replication, self._factory = replication, replication.factory
        self._generator = self._factory.start_generator(replication.index, scope)
        self._user_rng = self._factory.create_rng(replication.index, "users")
        self.requests, self.start_ns, self.stop_ns = NO_REQUESTS, 0, 0

    def iterate_sample(self, request_limit: int) -> Iterator[Requests]:
        """Yield the first spans, until they have over `request_limit` requests or are many."""
        request_count = 0
        for span_count, requests in enumerate(self.iterate_spans(), 1):
            yield requests
            request_count += len(requests.items)
            if request_count > request_limit or (request_count and span_count >= _MAX_SAMPLE_SPANS):
                return

    def iterate_spans(self) -> Iterator[Requests]:
        while self.stop_ns < self._factory.end_ns:
            self._generate_span()
            yield self.requests

    def _generate_span(self) -> None:
        replication, factory = self._replication, self._factory
        start_ns, stop_ns = self.stop_ns, min(self.stop_ns + replication.span_ns, factory.end_ns)
        span_s = start_ns / units.SECOND, stop_ns / units.SECOND
        with attribute_errors(factory.spec, "generate_requests", start_ns, stop_ns):
            self._generator.context = replace(self._generator.context, _span_start_s=span_s[0])
            output = self._generator.generate_requests(*span_s)
            columns = output_validation.convert_requests(
                output, span_s, replication.dimensions, factory.cell_count
            )
            replication.validate_span(start_ns // replication.span_ns, columns)
        users, cells = columns.get("user"), columns.get("cell")
        if users is None and cells is not None:
            users = replication.sample_cell_users(self._user_rng, cells)
        elif users is None:
            users = replication.sample_users(self._user_rng, len(columns["time"]))
        self.start_ns, self.stop_ns = start_ns, stop_ns
        self.requests = Requests(
            columns["time"].clip(start_ns, stop_ns - 1),  # A float may round to the span's end.
            replication.get_home_cells(users) if cells is None else cells,
            replication.item_indices[columns["item"]],
            users,
        )

    def iterate_means(self, start_ns: int, stop_ns: int) -> Iterator[tuple[int, int, Array]]:
        """Yield the bounds and mean request counts of an interval's part in each span.

        The interval must not start before the current span.
        """
        replication, factory = self._replication, self._factory
        while start_ns < min(stop_ns, factory.end_ns):
            while self.stop_ns <= start_ns:
                self._generate_span()
            end_ns = min(stop_ns, self.stop_ns)
            with attribute_errors(factory.spec, "compute_expected_requests", start_ns, end_ns):
                output = self._generator.compute_expected_requests(
                    start_ns / units.SECOND, end_ns / units.SECOND
                )
                means = output_validation.convert_expected_requests(
                    output, replication.dimensions.item_count, factory.cell_count
                )
            yield start_ns, end_ns, means.take(replication.item_order, axis=-1)
            start_ns = end_ns


def validate_repeatability(replication: PluginReplication, request_limit: int) -> float:
    """Raise `InputError` unless two passes agree on a sample. Return its requests per nanosecond.

    The passes are interleaved, so that any state that instances share makes them differ.
    """
    tables = replication.tables._asdict()
    repeated_tables = PluginReplication(replication.factory, replication.index).tables
    for (name, table), repeated in zip(tables.items(), repeated_tables, strict=True):
        if table is not None and not pd.DataFrame(table).equals(pd.DataFrame(repeated)):
            raise InputError(
                f"{replication.factory.spec.name} has different {name} when it is repeated with "
                "the same seed. Draw random numbers only from self.context.rng, in start.",
                ErrorCode.INVALID_PLUGIN,
            )
    passes = GeneratorPass(replication), GeneratorPass(replication)
    samples = zip(*(each.iterate_sample(request_limit) for each in passes), strict=True)
    # `validate_span` compares the passes.
    return sum(len(requests.items) for requests, _ in samples) / passes[0].stop_ns
