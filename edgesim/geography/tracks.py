"""Reads users' recorded positions over time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.geography import MobilityConfig
from edgesim.geography.coordinates import PositionTable, read_positions
from edgesim.geography.geometry import Projection
from edgesim.geography.sites import SiteMap
from edgesim.readers.tables import values
from edgesim.readers.tables.reader import hash_inputs
from edgesim.readers.tables.summary import describe_table
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import NO_TIME, TimestampParser

_NO_TRACK = -1
_MAX_VALIDATED_POSITIONS = 100_000


@dataclass(frozen=True)
class Tracks:
    """Position samples, sorted by track and time."""

    offsets: Array  # Each track's first sample, followed by the sample count.
    times_ns: Array  # From the start of the run.
    positions: Array
    user_tracks: Array | None  # Each user's track index, or -1. None assigns them round robin.
    projection: Projection | None
    diagnostics: list[Diagnostic]
    inputs: dict[str, str]  # SHA-256 by file.


def _project_positions(
    position_table: PositionTable, sites: SiteMap
) -> tuple[Array, Projection | None]:
    table, coordinates, is_in_degrees = position_table
    if sites.file_name and is_in_degrees != bool(sites.projection):
        track_unit, site_unit = ("degrees", "metres") if is_in_degrees else ("metres", "degrees")
        raise InputError(
            f"{table.source} is in {track_unit}, but {sites.file_name} is in {site_unit}. "
            "Use the same unit in both.",
            ErrorCode.INVALID_UNIT,
        )
    if not is_in_degrees:
        return coordinates, None
    projection = sites.projection or Projection.from_points(coordinates)
    centre_description = "the sites" if sites.file_name else "the other positions"
    return position_table.project(projection, centre_description), projection


def _check_coverage(table: InputTable, positions: Array, sites: SiteMap) -> list[Diagnostic]:
    """Report positions beyond the reach of every site. Raise InputError if all of them are."""
    sample = positions[:: len(positions) // _MAX_VALIDATED_POSITIONS + 1]
    distances_m = np.asarray(KDTree(sites.site_positions).query(sample)[0])
    if distances_m.min() > sites.reach_m:
        raise InputError(
            f"{table.source}: no position is near a site; the minimum distance is "
            f"{distances_m.min():,.0f} m. Check the column order, and that the sites use the same "
            "coordinate system.",
            ErrorCode.INVALID_VALUE,
        )
    if not (distant_share := np.mean(distances_m > sites.reach_m)):
        return []
    message = (
        f"{table.file_name}: {distant_share:.1%} of the positions are over {sites.reach_m:,.0f} m "
        "from every site. Users at those positions are still served."
    )
    return [Diagnostic(DiagnosticCode.POSITIONS_OUT_OF_RANGE, message, table.file_name)]


def _format_time(time_ns: int) -> str:
    if time_ns < units.RELATIVE_CLOCK_LIMIT_NS:
        return f"{time_ns / units.SECOND:,.0f} s"
    return str(np.datetime64(time_ns // units.SECOND, "s"))


def _read_times(
    table: InputTable, time_format: str | None, start_ns: int | None, duration_ns: int
) -> Array:
    """Return the times in nanoseconds from the start of the run."""
    times_ns = TimestampParser(time_format).parse_column(table, "time")
    table.reject_rows("time", times_ns == NO_TIME, "is not a time.")
    first_ns, last_ns = int(times_ns.min()), int(times_ns.max())
    if last_ns - first_ns > units.MAX_TIME_NS:
        problem = "is over 100 years after the earliest time. Correct one of them."
        table.reject_row("time", int(times_ns.argmax()), problem, ErrorCode.LIMIT_EXCEEDED)
    if start_ns is None:
        start_ns = first_ns if first_ns >= units.RELATIVE_CLOCK_LIMIT_NS else 0
    if last_ns < start_ns or first_ns >= start_ns + duration_ns:
        raise InputError(
            f"{table.source} covers {_format_time(first_ns)} to {_format_time(last_ns)}, but the "
            f"requests cover {_format_time(start_ns)} to {_format_time(start_ns + duration_ns)}. "
            "Use the same time base in both, or set time_format.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    return np.asarray(times_ns - start_ns)


def _match_users(
    table: InputTable, track_ids: pd.Index[str], user_ids: Array | None
) -> tuple[Array | None, list[Diagnostic]]:
    """Return `Tracks.user_tracks`, and diagnostics for the unmatched users and tracks."""
    if user_ids is None:
        message = (
            f"The {len(track_ids):,} tracks of {table.file_name} are assigned to users round robin."
        )
        return None, [Diagnostic(DiagnosticCode.TRACKS_ROUND_ROBIN, message, table.file_name)]
    user_tracks, diagnostics = track_ids.get_indexer(pd.Index(user_ids)), []
    untracked_count = np.count_nonzero(user_tracks == _NO_TRACK)
    if untracked_count == len(user_ids):
        raise InputError(
            f"{table.source} has none of the trace's users: it has ids such as "
            f"{quote_value(track_ids[0])}, and the trace has {quote_value(user_ids[0])}. Use the "
            "same ids.",
            ErrorCode.UNKNOWN_NAME,
        )
    if untracked_count:
        message = (
            f"{untracked_count:,} of the trace's users are not in {table.file_name}, and stay in "
            "their home cells."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.USERS_WITHOUT_TRACK, message, table.file_name))
    if unused_count := len(track_ids) - len(user_ids) + untracked_count:
        message = f"{unused_count:,} of the users in {table.file_name} are not in the trace."
        diagnostics.append(Diagnostic(DiagnosticCode.TRACKS_WITHOUT_USER, message, table.file_name))
    return user_tracks, diagnostics


def read_tracks(
    settings: MobilityConfig,
    sites: SiteMap,
    *,
    start_ns: int | None,
    duration_ns: int,
    user_ids: Array | None,
) -> Tracks:
    """Read `settings.path` for a run that covers `duration_ns` from `start_ns`.

    `start_ns` and `user_ids` are a trace's. Without `start_ns`, the run starts at the table's
    first date, or at 0 if its times are relative.
    """
    assert settings.path is not None
    position_table = read_positions(
        settings.path,
        "movement",
        settings.columns,
        settings.encoding,
        required_columns=["time", "user"],
    )
    table = position_table.table
    positions, projection = _project_positions(position_table, sites)
    diagnostics = _check_coverage(table, positions, sites)
    if projection and not sites.projection:
        message = f"The grid's centre is at {projection.latitude:g}, {projection.longitude:g}."
        diagnostics.append(
            Diagnostic(DiagnosticCode.GRID_CENTRE_INFERRED, message, table.file_name)
        )
    times_ns = _read_times(table, settings.time_format, start_ns, duration_ns)
    codes, distinct = values.parse_ids(table, "user")
    distinct_ids = distinct.to_pylist()
    # Sorting by length first puts numeric ids in numeric order.
    track_ids = pd.Index(sorted(distinct_ids, key=lambda name: (len(name), name)))
    track_indices = track_ids.get_indexer(distinct_ids)[codes]
    order = np.lexsort((positions[:, 1], positions[:, 0], times_ns, track_indices))
    user_tracks, user_diagnostics = _match_users(table, track_ids, user_ids)
    return Tracks(
        offsets=track_indices[order].searchsorted(np.arange(len(track_ids) + 1)),
        times_ns=times_ns[order],
        positions=positions[order],
        user_tracks=user_tracks,
        projection=projection,
        diagnostics=describe_table(table) + diagnostics + user_diagnostics,
        inputs=hash_inputs(settings.path, "movement.path"),
    )
