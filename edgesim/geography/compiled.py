"""Numba loops over requests and points.

Random values are hashes of a key and of the entity that they describe, so no result depends on the
order of queries. Nothing outside this file is called, since Numba's cache would miss its changes.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.compilation import compile_cached

BINS_PER_LOG = 512  # Per unit of ln(distance²), so a bin spans 0.1% of a distance.
FIELD_BITS = 9  # The random field has 2**FIELD_BITS samples on each side.
LEG = create_record_dtype(
    user=np.int32,
    index=np.int32,  # Within the tour.
    tour=np.int64,
    origin=np.int32,
    destination=np.int32,
    start_s=float,
    arrival_s=float,
    end_s=float,  # Includes the pause.
)
_DAY_S = 86400.0
_MAX_COMMUTE_S = 8 * 3600.0


def _compile[F: Callable[..., Any]](function: F) -> F:
    return compile_cached(function, nogil=True, error_model="numpy")


@_compile
def _compute_hash(key: Any, value: Any) -> Any:
    bits = np.uint64(key) + np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(0xFF51AFD7ED558CCD)
    bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(0xC4CEB9FE1A85EC53)
    return bits ^ (bits >> np.uint64(33))


@_compile
def _extract_uniform(bits: Any, first_bit: int, bit_count: int) -> float:
    """Return `bit_count` of `bits`, from `first_bit`, as a number in (0, 1)."""
    integer = np.int64((bits >> np.uint64(first_bit)) & np.uint64((1 << bit_count) - 1))
    return float((integer + 0.5) / (1 << bit_count))


@_compile
def compute_uniforms(key: int, values: Array) -> Array:
    """Return a uniform number in (0, 1) for each of the integer `values`."""
    uniforms = np.empty(len(values))
    for row in range(len(values)):
        uniforms[row] = _extract_uniform(_compute_hash(key, values[row]), 0, 48)
    return uniforms


@_compile
def _compute_field_index(offset_bits: Any, x: int, y: int) -> Any:
    """Return the flat index of the field at (`x`, `y`), shifted by the low 32 of `offset_bits`.

    `x` and `y` are 16-bit fixed-point coordinates that wrap at the field's period.
    """
    column = (np.uint64(x) + offset_bits) & np.uint64(0xFFFF)
    row = (np.uint64(y) + (offset_bits >> np.uint64(16))) & np.uint64(0xFFFF)
    shift = np.uint64(16 - FIELD_BITS)
    return (row >> shift) << np.uint64(FIELD_BITS) | column >> shift


@_compile
def find_strongest_sites(
    key: int,
    points: Array,
    anchors: Array,
    site_positions: Array,
    neighbours: Array,
    is_transmitting: Array,
    is_eligible: Array,
    distance_table: Array,
    shadowing_stds: Array,
    field_periods_m: Array,
    field: Array,
) -> tuple[Array, Array, Array]:
    """Return each point's strongest eligible site, its gain, and the sum of interfering gains.

    Only the sites in the anchor's row of `neighbours` count. A row of `distance_table` has the
    log gain for LOS and NLOS, and the normal quantile of the LOS probability. `field` is a periodic
    standard normal field, which each site reads at random offsets. `field_periods_m` scales it for
    LOS shadowing, NLOS shadowing and the LOS state.
    """
    best_sites = np.zeros(len(points), np.int32)
    serving_gains, interfering_gains = np.zeros(len(points)), np.zeros(len(points))
    field_x, field_y = np.empty(3, np.int64), np.empty(3, np.int64)
    for row in range(len(points)):
        x, y = points[row, 0], points[row, 1]
        for index in range(3):
            field_x[index] = math.floor(x / field_periods_m[index] * 65536) & 0xFFFF
            field_y[index] = math.floor(y / field_periods_m[index] * 65536) & 0xFFFF
        total_gain = 0.0
        for rank in range(neighbours.shape[1]):
            site = neighbours[anchors[row], rank]
            bits = _compute_hash(key, site)
            east, north = x - site_positions[site, 0], y - site_positions[site, 1]
            log_square = math.log(max(east**2 + north**2, 1.0))
            bin_index = min(int(log_square * BINS_PER_LOG + 0.5), len(distance_table) - 1)
            los_variate = field[_compute_field_index(bits, field_x[2], field_y[2])]
            is_nlos = int(los_variate > distance_table[bin_index, 2])
            bits >>= np.uint64(32)
            shadowing = field[_compute_field_index(bits, field_x[is_nlos], field_y[is_nlos])]
            log_gain = distance_table[bin_index, is_nlos] + shadowing * shadowing_stds[is_nlos]
            gain = math.exp(log_gain)
            total_gain += gain * is_transmitting[site]
            if gain > serving_gains[row] and is_eligible[site]:
                best_sites[row], serving_gains[row] = site, gain
        interfering_gains[row] = total_gain - serving_gains[row] * is_transmitting[best_sites[row]]
    return best_sites, serving_gains, interfering_gains


@_compile
def _compute_distance(points: Array, first: int, second: int) -> float:
    east, north = points[first, 0] - points[second, 0], points[first, 1] - points[second, 1]
    return math.sqrt(east * east + north * north)


@_compile
def compute_waypoint_positions(
    key: int,
    users: Array,
    times_s: Array,
    waypoints: Array,
    speed_range: tuple[float, float],
    pause_range_s: tuple[float, float],
    tour_length_s: float,
    leg_cache: Array,
) -> Array:
    """Return positions under the random waypoint model. `leg_cache` does not affect them.

    Time is divided into tours, each of which ends where the next begins, so a query needs no leg
    from before its own tour. Each user starts at a random time within the first tour.
    """
    points, waypoint_count = np.empty((len(users), 2)), len(waypoints)
    min_speed, speed_span = speed_range[0], speed_range[1] - speed_range[0]
    min_pause_s, pause_span_s = pause_range_s[0], pause_range_s[1] - pause_range_s[0]
    for row in range(len(users)):
        user = users[row]
        user_key = _compute_hash(key, user)
        time_s = times_s[row] + _extract_uniform(user_key, 0, 48) * tour_length_s
        tour = int(time_s / tour_length_s)
        time_s = max(time_s - tour * tour_length_s, 0.0)
        leg = leg_cache[user % len(leg_cache)]
        if leg.user != user or leg.tour != tour or time_s < leg.start_s:
            leg.user, leg.tour, leg.index, leg.end_s = user, tour, 0, 0.0
            tour_key = _compute_hash(user_key, tour)
            leg.destination = int(_extract_uniform(tour_key, 0, 32) * waypoint_count)
        if time_s >= leg.end_s:
            tour_key, next_key = _compute_hash(user_key, tour), _compute_hash(user_key, tour + 1)
            last = int(_extract_uniform(next_key, 0, 32) * waypoint_count)
            last_speed = min_speed + speed_span * _extract_uniform(next_key, 32, 16)
            while time_s >= leg.end_s:
                leg.index, leg.origin, leg.start_s = leg.index + 1, leg.destination, leg.end_s
                bits = _compute_hash(tour_key, leg.index)
                leg.destination = int(_extract_uniform(bits, 0, 32) * waypoint_count)
                speed = min_speed + speed_span * _extract_uniform(bits, 32, 16)
                travel_s = _compute_distance(waypoints, leg.origin, leg.destination) / speed
                leg.arrival_s = leg.start_s + travel_s
                extra_pause_s = pause_span_s * _extract_uniform(bits, 48, 16)
                leg.end_s = leg.arrival_s + min_pause_s + extra_pause_s
                last_leg_s = _compute_distance(waypoints, leg.destination, last) / last_speed
                if leg.end_s + last_leg_s > tour_length_s:
                    leg.destination, leg.end_s = last, np.inf
                    travel_s = _compute_distance(waypoints, leg.origin, last) / last_speed
                    leg.arrival_s = leg.start_s + travel_s
        progress = 1.0
        if time_s < leg.arrival_s:
            progress = (time_s - leg.start_s) / (leg.arrival_s - leg.start_s)
        for axis in range(2):
            origin = waypoints[leg.origin, axis]
            points[row, axis] = origin + (waypoints[leg.destination, axis] - origin) * progress
    return points


@_compile
def compute_commute_progress(
    key: int,
    users: Array,
    times_s: Array,
    travel_times_s: Array,
    departure_s: float,
    absence_s: float,
    jitter_s: float,
    workday_count: int,
) -> Array:
    """Return each user's position between home (0) and work (1).

    `times_s` count from a Monday's midnight. Users leave home at `departure_s` and leave work
    `absence_s` later, each with a uniform error of up to `jitter_s`.
    """
    progress = np.zeros(len(users))
    for row in range(len(users)):
        user_key = _compute_hash(key, users[row])
        travel_s = min(max(travel_times_s[row], 1e-3), _MAX_COMMUTE_S)
        last_day = math.floor((times_s[row] - departure_s + jitter_s) / _DAY_S)
        for day in range(last_day - 1, last_day + 1):
            if day % 7 < workday_count:
                bits = _compute_hash(user_key, day)
                elapsed_s = times_s[row] - day * _DAY_S - departure_s
                outbound_s = jitter_s * (2 * _extract_uniform(bits, 0, 32) - 1)
                return_s = absence_s + jitter_s * (2 * _extract_uniform(bits, 32, 32) - 1)
                return_s = max(return_s, outbound_s)
                progress[row] += min(max((elapsed_s - outbound_s) / travel_s, 0), 1)
                progress[row] -= min(max((elapsed_s - return_s) / travel_s, 0), 1)
        progress[row] = min(progress[row], 1.0)
    return progress


@_compile
def interpolate_tracks(
    tracks: Array, times_ns: Array, offsets: Array, sample_times_ns: Array, positions: Array
) -> Array:
    """Return positions on `tracks`: linear between samples, and constant outside their range."""
    points = np.empty((len(tracks), 2))
    for row in range(len(tracks)):
        start, stop = offsets[tracks[row]], offsets[tracks[row] + 1]
        index = start + np.searchsorted(sample_times_ns[start:stop], times_ns[row], side="right")
        before, after = max(index - 1, start), min(index, stop - 1)
        gap_ns = max(sample_times_ns[after] - sample_times_ns[before], 1)
        progress = (times_ns[row] - sample_times_ns[before]) / gap_ns
        for axis in range(2):
            origin = positions[before, axis]
            points[row, axis] = origin + (positions[after, axis] - origin) * progress
    return points
