"""Reads a bandwidth trace from a JSON list or a table."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.bandwidth_traces import BandwidthTraceConfig
from edgesim.readers.tables import bitrates, files, reader, values
from edgesim.readers.tables.summary import describe_table
from edgesim.readers.tables.table import ColumnSpec, InputTable, concatenate_tables
from edgesim.readers.tables.timestamps import NO_TIME, TimestampParser

MAX_JSON_BYTES = 100_000_000
_MIN_MEAN_STEP_NS = units.SECOND // 10_000  # Shorter steps indicate another unit.
_MAX_LATENCY_NS = units.HOUR
_RATE_NAMES = ("rate", "bandwidth", "throughput", "capacity", "bitrate", "speed")
_RATE_UNITS = [prefix + unit for prefix in ("", "k", "M", "G") for unit in ("bps", "bit/s", "b/s")]
_RATE_COLUMNS = [
    *_RATE_NAMES,
    *(f"{name}_{unit}" for name in _RATE_NAMES for unit in _RATE_UNITS),
    *_RATE_UNITS,
]
_UNIT_IN_NAME = re.compile(r"(?<![a-z])([kmg]?)(bps|bit/?s|b/s)\W*$", re.IGNORECASE)
_TIME_UNITS = {"_ms": units.SECOND // 1000, "_s": units.SECOND, "": None}
_SPAN_NAMES = {"duration": ["duration"], "latency": ["latency", "rtt"]}
_JSON_LIST = re.compile(r"\ufeff?\s*\[\s*[{\]]")


@dataclass(frozen=True, eq=False)
class BandwidthTrace:
    """Steps that start at time 0 and repeat."""

    durations_ns: Array
    rates_bps: Array
    latencies_ns: Array

    @property
    def mean_rate_bps(self) -> float:
        return float(np.average(self.rates_bps, weights=self.durations_ns))

    def get_rate_bps(self, time_ns: int) -> float:
        ends_ns = self.durations_ns.cumsum()
        return float(self.rates_bps[ends_ns.searchsorted(time_ns % ends_ns[-1], "right")])

    def compute_outage_ns(self, until_ns: int) -> int:
        """Return the time before `until_ns` in which the rate is 0."""
        ends_ns = np.append(0, self.durations_ns.cumsum())
        outages_ns = np.append(0, (self.durations_ns * (self.rates_bps == 0)).cumsum())
        cycle_count, offset_ns = divmod(until_ns, int(ends_ns[-1]))
        partial_ns = round(float(np.interp(offset_ns, ends_ns, outages_ns)))
        return cycle_count * int(outages_ns[-1]) + partial_ns


def _read_json_list(file: files.InputFile, spec: ColumnSpec) -> InputTable:
    with files.wrap_read_errors(file), file.open_text() as stream:
        content = bytearray()
        for block in stream.read_blocks():
            content += block
            if len(content) > MAX_JSON_BYTES:
                raise InputError(
                    f"{file} exceeds the limit of {units.format_size(MAX_JSON_BYTES)} for a JSON "
                    "list. Save it as a table.",
                    ErrorCode.LIMIT_EXCEEDED,
                )
        try:
            records = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{file} is not valid JSON: {error}.", ErrorCode.SYNTAX_ERROR
            ) from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(
                f"{file}, record {number}: {quote_value(record)} is not an object with the keys "
                "duration_ms and bandwidth_kbps.",
                line=number,
            )
    frame = pd.DataFrame(records, range(1, len(records) + 1))
    table = concatenate_tables(list(reader.read_frame_batches(frame, spec, str(file))))
    sources = table.sources and table.sources._replace(format="JSON")
    return replace(table, row_unit="record", sources=sources)


def _read_rows(settings: BandwidthTraceConfig, key: str) -> InputTable:
    span_columns = [
        name + suffix for names in _SPAN_NAMES.values() for name in names for suffix in _TIME_UNITS
    ]
    spec = ColumnSpec(
        [],
        ["time", *_RATE_COLUMNS, *span_columns],
        renamed={str(column): name for column, name in settings.columns.items()},
        hint=f"Correct {key}.columns.",
    )
    if isinstance(settings.path, Path) and settings.path.is_file():
        file = files.InputFile(settings.path, settings.encoding)
        with files.wrap_read_errors(file), file.open_text() as stream:
            first_block = next(stream.read_blocks(), b"")
        if _JSON_LIST.match(first_block[:1000].decode(errors="replace")):
            return _read_json_list(file, spec)
    return reader.read_table(settings.path, spec, key, settings.encoding)


def _parse_rates(table: InputTable, settings: BandwidthTraceConfig, key: str) -> Array:
    columns = [column for column in _RATE_COLUMNS if column in table]
    if not columns or (len(columns) > 1 and "rate" not in settings.columns):
        raise InputError(
            f"{table.source} needs exactly one column of rates, such as rate_Mbps or "
            f"bandwidth_kbps, under a header. Rename it, or set {key}.columns.rate.",
            ErrorCode.AMBIGUOUS_COLUMN if columns else ErrorCode.MISSING_COLUMN,
        )
    column, unit = columns[0], settings.unit
    name = table.sources.columns[column][0] if table.sources else column
    if not unit and (match := _UNIT_IN_NAME.search(name)):
        prefix = match[1].upper().replace("K", "k")
        unit = prefix + ("B/s" if match[2] in ("Bps", "B/s") else "bit/s")
    rates = bitrates.parse_bitrates(
        table,
        column,
        units.parse_bit_rate(f"1 {unit}") if unit else None,
        f"Write it like '20 Mbit/s', name the column rate_Mbps, or set {key}.unit.",
    )
    table.reject_rows(column, ~np.isfinite(rates), "is not a finite rate.")
    if not rates.any():
        raise InputError(
            f"{table.source} has no rate above 0, so the link would never transmit.",
            ErrorCode.INSUFFICIENT_DATA,
        )
    return rates * settings.scale


def _parse_spans(table: InputTable, quantity: str, maximum_ns: int) -> Array | None:
    """Return the nanoseconds in the column of `quantity`, or None if `table` has none."""
    for name in _SPAN_NAMES[quantity]:
        for suffix, unit_ns in _TIME_UNITS.items():
            if (column := name + suffix) not in table:
                continue
            if unit_ns:
                spans_ns = values.parse_numbers(table, column) * float(unit_ns)
            else:
                spans_ns = values.parse_quantities(table, column, units.parse_duration)
            problem = f"is outside the range of 0 to {units.format_duration(maximum_ns)}."
            table.reject_rows(column, ~((spans_ns >= 0) & (spans_ns <= maximum_ns)), problem)
            return np.asarray(np.rint(spans_ns).astype(np.int64))
    return None


def _convert_times(table: InputTable, parser: TimestampParser) -> tuple[Array, Array]:
    """Return the rows in time order, and their durations. The last has the median duration."""
    times_ns = parser.parse_column(table, "time")
    table.reject_rows("time", times_ns == NO_TIME, "is not a time.")
    rows = np.argsort(times_ns, stable=True)
    gaps_ns = np.diff(times_ns[rows])
    if not gaps_ns.all():
        table.reject_row(
            "time",
            int(rows[gaps_ns.argmin() + 1]),
            "is also in an earlier row. Keep one rate for each time.",
            ErrorCode.DUPLICATE_VALUE,
        )
    return rows, np.append(gaps_ns, int(np.median(gaps_ns)) if len(gaps_ns) else units.HOUR)


def read_bandwidth_trace(
    settings: BandwidthTraceConfig, key: str
) -> tuple[BandwidthTrace, list[Diagnostic]]:
    """Return the trace that the scenario's `key` names, and notes on how it was read."""
    table = _read_rows(settings, key)
    if not len(table):
        raise InputError(
            f"{table.source} has no steps. Add a row with a time and a rate.",
            ErrorCode.INSUFFICIENT_DATA,
        )
    rates_bps = _parse_rates(table, settings, key)
    latencies_ns = _parse_spans(table, "latency", _MAX_LATENCY_NS)
    if latencies_ns is None:
        latencies_ns = np.zeros(len(table), np.int64)
    if "time" in table:
        parser = TimestampParser(settings.time_format, f"{key}.time_format")
        rows, durations_ns = _convert_times(table, parser)
    elif (spans_ns := _parse_spans(table, "duration", units.MAX_TIME_NS)) is not None:
        rows = np.flatnonzero(spans_ns)
        durations_ns = spans_ns[rows]
    else:
        raise InputError(
            f"{table.source} needs a column time or duration_ms. Rename one, or set "
            f"{key}.columns.time.",
            ErrorCode.MISSING_COLUMN,
        )
    cycle_ns = durations_ns.sum(dtype=float)
    if not (rates_bps[rows].any() and cycle_ns / len(rows) >= _MIN_MEAN_STEP_NS) or (
        cycle_ns > units.MAX_TIME_NS
    ):
        raise InputError(
            f"{table.source}: its {len(table):,} steps last {cycle_ns / units.SECOND:g} s. They "
            "must last 0.1 ms or more on average and 100 years at most, and one with a rate above "
            "0 must have a duration. Check the unit.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    return BandwidthTrace(durations_ns, rates_bps[rows], latencies_ns[rows]), describe_table(table)
