"""A federated round, as SimPy processes: broadcast, uploads, and the exchange with the core."""

import contextlib
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import simpy
from scipy import sparse

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.kernel.requests import NO_REQUESTS, Requests
from edgesim.model.federated import aggregation
from edgesim.model.federated.aggregation import SparseSums
from edgesim.model.network.elements import BaseStation
from edgesim.plugins.api.federated import Clients, Cohort, Federated, Server
from edgesim.plugins.api.period import Period, widen
from edgesim.plugins.api.recording import RecordSource
from edgesim.plugins.lifecycle import wrap_plugin_errors
from edgesim.plugins.loader import PluginSpec

RECORD_BYTES = 16  # A time, a user and an item.
_BATCH_TIME_SHARE = 0.1  # The fraction of the time to the deadline that one transfer may take.
_MAX_BATCH_GROWTH = 32  # The maximum ratio between the sizes of consecutive upload transfers.

type Steps[T] = Generator[simpy.Event, Any, T]


@dataclass
class _CellRound:
    """One cell's state in a round."""

    station: BaseStation
    cell_sums: SparseSums | None = None
    backhaul_bytes: int = 0  # The size of the transfer to the core.
    global_sums: SparseSums | None = None


class FederatedCoordinator:
    """Runs the rounds between the clients and the servers.

    Only this class has access to both the devices' records and the servers, and it passes the
    servers nothing but sums.
    """

    def __init__(
        self,
        protocol: Federated,
        plugin_spec: PluginSpec,
        stations: Sequence[BaseStation],
        period_ns: int,
        nominal_size: int,
    ) -> None:
        self._nominal_size = nominal_size
        self._protocol, self._plugin_spec, self._stations = protocol, plugin_spec, stations
        self._env = stations[0].env
        # The time limit for each of three phases: uploads, cells to core, and core to cells.
        self._deadline_ns = protocol.resolve_deadline(period_ns)
        self._selection_rng, self._noise_rng = protocol.context.rng.spawn(2)
        with wrap_plugin_errors(plugin_spec, "start", 0):
            self._clients = protocol.clients()
            self._servers = [protocol.server(station.cell) for station in stations]
        sources = [RecordSource("server", station.cell) for station in stations]
        for part, source in zip(
            [self._clients, *self._servers], [RecordSource("clients"), *sources], strict=True
        ):
            if isinstance(part, Clients | Server):  # Through `vars`, since it may be frozen.
                vars(part)["_record_context"] = replace(protocol.context, _source=source)
        self._pending_records = NO_REQUESTS  # The records that no round has consumed yet.
        self._user_cells = np.zeros(0, np.int64)  # The cell of each user's last request.
        self._round_counts = np.zeros(0, np.int64)  # The number of sums that include each user.
        self._period_index = 0
        self._compute_time_s = 0.0
        self.diagnostics: set[Diagnostic] = set()

    @property
    def epsilon(self) -> float:
        return aggregation.compute_epsilon(self._protocol, int(self._round_counts.max(initial=0)))

    @contextlib.contextmanager
    def _wrap_plugin_call(self, method_name: str) -> Iterator[None]:
        start_s = time.perf_counter()
        with wrap_plugin_errors(self._plugin_spec, method_name, self._period_index):
            yield
        self._compute_time_s += time.perf_counter() - start_s

    def run_round(self, period: Period) -> Steps[float]:
        """Run the round after `period`, and return the compute time of its plug-ins in seconds."""
        self._period_index, self._compute_time_s, start_ns = period.index, 0.0, int(self._env.now)
        cell_rounds = [_CellRound(station) for station in self._stations]
        cohorts = self._form_cohorts(period)
        consumed_users: list[Array] = []
        yield self._env.all_of(
            self._env.process(
                self._collect_uploads(
                    cell_rounds[cohort.cell], cohort, start_ns + self._deadline_ns, consumed_users
                )
            )
            for cohort in cohorts
        )
        if consumed_users:
            is_pending = np.isin(
                self._pending_records.users,
                np.concatenate(consumed_users),
                invert=True,
                kind="table",
            )
            self._pending_records = Requests(
                *(column[is_pending] for column in self._pending_records)
            )
        if self._protocol.core and len(cell_rounds) > 1:
            yield from self._exchange_with_core(cell_rounds, start_ns)
        sizes = np.full(len(period.catalogue), self._nominal_size)
        sizes.flags.writeable = False
        with self._wrap_plugin_call("aggregate"):
            for server, cell_round in zip(self._servers, cell_rounds, strict=True):
                own, everyone = (
                    aggregation.combine_sums([sums]) if sums else None
                    for sums in (cell_round.cell_sums, cell_round.global_sums)
                )
                server.aggregate(period.index, sizes, own, everyone)
        return self._compute_time_s

    def predict(self) -> Any:
        rows = [server.predict() for server in self._servers]
        if not any(map(sparse.issparse, rows)):
            return rows
        blocks = [sparse.coo_array(row).reshape((1, -1)) for row in rows]
        return sparse.vstack(blocks).tocsr()

    def _form_cohorts(self, period: Period) -> list[Cohort]:
        """Add the records of `period`, and return the cohorts that reach `min_cohort`."""
        self._user_cells, self._round_counts = (
            widen(values, len(period.users)) for values in (self._user_cells, self._round_counts)
        )
        new_requests = period._requests
        users, last_indices = np.unique(new_requests.users[::-1], return_index=True)
        self._user_cells[users] = new_requests.cells[::-1][last_indices]
        self._pending_records = records = Requests.concatenate(
            [self._pending_records, new_requests]
        )
        record_users, user_indices = np.unique(records.users, return_inverse=True)
        is_participant = (
            self._selection_rng.random(len(record_users)) < self._protocol.participation
        )
        cells = np.where(is_participant, self._user_cells[record_users], period.cells)
        order = np.argsort(cells[user_indices], kind="stable")
        bounds = cells[user_indices][order].searchsorted(np.arange(period.cells + 1))
        cohorts, sizes = [], period.catalogue.sizes
        for cell in np.flatnonzero(np.bincount(cells)[: period.cells] >= self._protocol.min_cohort):
            cohort_records = Requests(
                *(column[order[bounds[cell] : bounds[cell + 1]]] for column in records)
            )
            members = np.unique(cohort_records.users).astype(np.int64)
            cohorts.append(Cohort(int(cell), members, len(sizes), cohort_records, sizes))
        return cohorts

    def _wait_until_deadline(self, deadline: simpy.Event, transfer: simpy.Event) -> Steps[bool]:
        """Return whether `transfer` ended by `deadline`. A late transfer still loads its link."""
        yield transfer | deadline
        if not transfer.triggered:
            self.diagnostics.add(
                Diagnostic(
                    DiagnosticCode.FEDERATED_DEADLINE_MISSED,
                    "Some transfers missed the deadline of a federated round",
                )
            )
        return transfer.triggered

    def _collect_uploads(
        self, cell_round: _CellRound, cohort: Cohort, deadline_ns: int, consumed_users: list[Array]
    ) -> Steps[None]:
        protocol, station = self._protocol, cell_round.station
        deadline = self._env.wait_until(deadline_ns)
        with self._wrap_plugin_call("broadcast"):
            server = self._servers[cohort.cell]
            broadcast = server.broadcast()
            # A server need not extend `Server`.
            count_numbers = getattr(
                type(server), "count_broadcast_numbers", Server.count_broadcast_numbers
            )
            size = aggregation.BYTES_PER_NUMBER * count_numbers(server, broadcast)
        if not protocol.collects_records and not (
            yield from self._wait_until_deadline(deadline, station.broadcast(size))
        ):
            return
        device_count = len(cohort.users)
        with self._wrap_plugin_call("update"):
            tables = self._clients.update(
                cohort, {name: np.array(values) for name, values in broadcast.items()}
            )
            uploads = aggregation.Uploads(tables, device_count)
        sizes = np.full(device_count, uploads.bytes_per_device)
        if protocol.collects_records:
            sizes = RECORD_BYTES * cohort.counts.sum(axis=1).astype(np.int64)
        order = self._selection_rng.permutation(device_count)
        order = order[self._selection_rng.random(device_count) >= protocol.dropout]
        is_received = np.zeros(device_count, bool)
        upload_process = self._env.process(
            self._send_uploads(station, order, sizes, is_received, deadline_ns)
        )
        yield from self._wait_until_deadline(deadline, upload_process)
        if (is_received & ~uploads.is_finite).any():
            self.diagnostics.add(
                Diagnostic(
                    DiagnosticCode.FEDERATED_UPLOADS_DROPPED,
                    "Uploads with NaN or infinity were discarded, with their records",
                )
            )
            consumed_users.append(cohort.users[is_received & ~uploads.is_finite])
            is_received &= uploads.is_finite
        if is_received.sum() >= protocol.min_cohort:
            cell_round.cell_sums = SparseSums.from_dense(
                uploads.aggregate_rows(np.flatnonzero(is_received), protocol, self._noise_rng)
            )
            cell_round.backhaul_bytes = (
                int(sizes[is_received].sum())
                if protocol.collects_records
                else cell_round.cell_sums.count_bytes()
            )
            self._round_counts[cohort.users[is_received]] += 1
            consumed_users.append(cohort.users[is_received])
        with self._wrap_plugin_call("delivered"):
            self._clients.delivered(cohort, is_received & bool(cell_round.cell_sums))

    def _send_uploads(
        self, station: BaseStation, order: Array, sizes: Array, is_received: Array, deadline_ns: int
    ) -> Steps[None]:
        """Send the devices in `order` back to back, as one flow on the radio.

        A transfer per device would dominate the run time, so a transfer carries as many uploads as
        the previous one's rate would deliver well before `deadline_ns`.
        """
        byte_offsets = np.append(0, sizes[order].cumsum())
        start, stop = 0, 1
        while start < len(order):
            start_ns, size = self._env.now, int(byte_offsets[stop] - byte_offsets[start])
            yield station.receive(size)
            if (now_ns := self._env.now) >= deadline_ns:
                return
            is_received[order[start:stop]] = True
            growth = min(
                _BATCH_TIME_SHARE * (deadline_ns - now_ns) / max(now_ns - start_ns, 1),
                _MAX_BATCH_GROWTH,
            )
            last_index = (
                int(byte_offsets.searchsorted(byte_offsets[stop] + growth * size, "right")) - 1
            )
            start, stop = stop, max(last_index, stop + 1)

    def _wait_for_transfers(
        self, deadline_ns: int, transfers: list[simpy.Event]
    ) -> Steps[list[bool]]:
        yield from self._wait_until_deadline(
            self._env.wait_until(deadline_ns), self._env.all_of(transfers)
        )
        return [transfer.triggered for transfer in transfers]

    def _exchange_with_core(self, cell_rounds: list[_CellRound], start_ns: int) -> Steps[None]:
        senders = [cell_round for cell_round in cell_rounds if cell_round.cell_sums]
        transfers = [
            cell_round.station.exchange(cell_round.backhaul_bytes) for cell_round in senders
        ]
        is_received = yield from self._wait_for_transfers(
            start_ns + 2 * self._deadline_ns, transfers
        )
        if not any(is_received):
            return
        with self._wrap_plugin_call("update"):
            parts = [
                cell_round.cell_sums
                for cell_round, has_arrived in zip(senders, is_received, strict=True)
                if has_arrived and cell_round.cell_sums
            ]
            global_sums = SparseSums.from_dense(aggregation.combine_sums(parts))
        size = global_sums.count_bytes()
        transfers = [cell_round.station.exchange(size) for cell_round in cell_rounds]
        is_received = yield from self._wait_for_transfers(
            start_ns + 3 * self._deadline_ns, transfers
        )
        for cell_round, has_arrived in zip(cell_rounds, is_received, strict=True):
            cell_round.global_sums = global_sums if has_arrived else None
