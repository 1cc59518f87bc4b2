"""`workload.scale` for a trace: the requests that more or fewer such users would have made."""

from dataclasses import replace

import numpy as np
import pandas as pd

from edgesim.common import seeds
from edgesim.common.arrays import Array
from edgesim.common.columns import load_column
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.units import NEVER_NS
from edgesim.kernel.accesses import Accesses
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.access_sampling import sample_access_codes
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.recorded.growth.accuracy import ScalingAccuracy, estimate_accuracy
from edgesim.workloads.recorded.growth.synthesis import grow_trace
from edgesim.workloads.recorded.growth.users import sample_users, select_requests
from edgesim.workloads.recorded.id_index import (
    compute_known_times,
    find_first_indices,
    invert_order,
)
from edgesim.workloads.recorded.trace_items import TraceItems
from edgesim.workloads.recorded.trace_source import RequestColumns, TraceSource

_MAX_GROWN_REQUESTS = 50_000_000  # Growing a trace needs about 230 bytes per request.


def _find_first_requests(codes: Array, entity_count: int) -> Array:
    """Like `find_first_indices`, but ignores the codes of uncacheable items, which come last."""
    return find_first_indices(codes, max(entity_count, int(codes.max()) + 1))[:entity_count]


def _get_announcement_times(source: TraceSource) -> Array:
    """Return when each item became known, or NEVER if that was through its first request."""
    table, requests = source.items.table, source.requests
    first_indices = _find_first_requests(requests.items, len(table.ids))
    is_unrequested = first_indices == len(requests.times_ns)
    is_announced = table.known_at_ns <= requests.times_ns.take(first_indices, mode="clip")
    return np.where(is_unrequested | is_announced, table.known_at_ns, NEVER_NS)


def _rebuild_table(
    table: EntityTable, templates: Array, announced_ns: Array, codes: Array, times_ns: Array
) -> tuple[EntityTable, Array]:
    """Return a table of entities that copy their `templates`, and the code of each of its rows.

    `templates` is by code, and starts with the recorded entities themselves. `announced_ns` is by
    recorded entity. `codes` and `times_ns` are by request.
    """
    first_indices = _find_first_requests(codes, len(templates))
    requested_ns = compute_known_times(first_indices, times_ns)
    known_at_ns = np.minimum(announced_ns[templates], requested_ns)
    # Entities that are announced together keep their recorded order, which leaks nothing.
    tie_breakers = np.where(known_at_ns < requested_ns, templates - len(templates), first_indices)
    order = np.lexsort((tie_breakers, known_at_ns))
    ids, copies = table.ids[templates].astype(object), slice(len(table.ids), None)
    ids[copies] = [f"{name}+{ordinal}" for ordinal, name in enumerate(ids[copies], 1)]

    features = table.features
    pairs = pd.DataFrame({"template": features.entity_indices}).reset_index(names="row")
    entities = pd.DataFrame({"template": templates[order]}).reset_index(names="entity")
    pairs = pairs.merge(entities, on="template")
    rows, entity_indices = pairs["row"].to_numpy(), pairs["entity"].to_numpy()
    is_dated = features.known_at_ns[rows] > table.known_at_ns[features.entity_indices[rows]]
    as_of_ns = features.known_at_ns[rows] * is_dated
    row_times_ns = np.maximum(known_at_ns[order][entity_indices], as_of_ns)
    by_time = np.lexsort((rows, row_times_ns))
    features = replace(
        features,
        known_at_ns=row_times_ns[by_time],
        entity_indices=entity_indices[by_time],
        rows=features.rows[rows[by_time]],
    )
    return EntityTable(ids[order], known_at_ns[order], features), order


def _rebuild_source(
    source: TraceSource,
    requests: Requests,
    request_templates: Array,
    item_templates: Array,
    user_templates: Array,
) -> TraceSource:
    """Return `source` with the scaled `requests`, reindexed in the order of becoming known.

    New items and users have the indices after the recorded ones, in the order of their templates.
    """
    times_ns, cells, items, users = requests
    content, bitrates = source.items.content, source.items.bitrates
    cacheable_count, item_count = content.cacheable_count, len(content.sizes)
    new_items = slice(item_count, item_count + len(item_templates))
    order = np.r_[:cacheable_count, new_items, cacheable_count:item_count]  # Uncacheable last.
    templates = np.append(np.arange(item_count), item_templates)[order]
    items, cacheable_count = invert_order(order)[items], cacheable_count + len(item_templates)
    announced_ns = _get_announcement_times(source)
    item_table, order = _rebuild_table(
        source.items.table, templates[:cacheable_count], announced_ns, items, times_ns
    )
    order = np.append(order, np.arange(cacheable_count, len(templates)))
    items, templates = invert_order(order)[items], templates[order]
    content = ItemSizes(content.sizes[templates], cacheable_count)
    bitrates = bitrates[templates] if len(bitrates) > 1 else bitrates

    templates = np.append(np.arange(source.user_count), user_templates)
    announced_ns = np.full(source.user_count, NEVER_NS)
    user_table, order = _rebuild_table(source.users, templates, announced_ns, users, times_ns)
    return replace(
        source,
        columns=RequestColumns(times_ns, cells, items, invert_order(order)[users]),
        items=TraceItems(item_table, content, bitrates),
        users=user_table,
        context={name: values[request_templates] for name, values in source.context.items()},
    )


def _scale_accesses(
    source: TraceSource, items: Array, request_templates: Array, item_templates: Array, seed: int
) -> Accesses:
    """Return the accesses of the scaled requests, whose `items` are not yet reindexed."""
    accesses, recorded_items = source.accesses.select_rows(request_templates), source.requests.items
    if not accesses.is_plain:
        templates = np.append(np.arange(len(source.items.content.sizes)), item_templates)[items]
        is_redrawn = templates != recorded_items[request_templates]
        load_column(accesses.codes)[is_redrawn] = sample_access_codes(
            seeds.create_rng(seed, 0, "workload/scale/accesses"),
            recorded_items,
            load_column(source.accesses.codes),
            templates[is_redrawn],
        )
    return accesses


def _compute_catalogue_bytes(source: TraceSource) -> float:
    content = source.items.content
    return float(content.sizes[: content.cacheable_count].sum(dtype=float))


def scale_trace(
    source: TraceSource, scale: float, seed: int, *, has_users: bool
) -> tuple[TraceSource, ScalingAccuracy | None]:
    """Return `source` with `scale` times its users, and the estimated accuracy of the result."""
    if source.request_count * scale > _MAX_GROWN_REQUESTS and scale > 1:
        raise InputError(
            f"workload.scale {scale:g} grows the trace beyond the limit of "
            f"{_MAX_GROWN_REQUESTS:,} requests. Lower it, or shorten the duration.",
            ErrorCode.LIMIT_EXCEEDED,
            key="workload.scale",
        )
    source = source.load_columns()
    requests, content = source.requests, source.items.content
    announced_ns = _get_announcement_times(source)
    releases_ns = np.where(announced_ns == NEVER_NS, 0, announced_ns.clip(0))
    if not has_users:  # Each request counts as a separate user.
        requests = requests._replace(users=np.arange(len(requests.times_ns), dtype=np.uint32))
    rng = seeds.create_rng(seed, 0, "workload/scale")
    if scale > 1:
        grown = grow_trace(rng, requests, content, releases_ns, scale)
        scaled, rows, item_templates, user_templates = grown
    else:
        if not len(rows := sample_users(rng, requests, scale)):
            raise InputError(
                f"workload.scale {scale:g} keeps no request of the trace. Raise it.",
                ErrorCode.INSUFFICIENT_DATA,
                key="workload.scale",
            )
        scaled, item_templates, user_templates = select_requests(requests, rows), rows[:0], rows[:0]
    if not has_users:
        scaled, user_templates = scaled._replace(users=source.requests.users[rows]), rows[:0]
    result = replace(
        _rebuild_source(source, scaled, rows, item_templates, user_templates),
        accesses=_scale_accesses(source, scaled.items, rows, item_templates, seed),
    )
    accuracy = estimate_accuracy(
        seeds.create_rng(seed, 0, "workload/scale/accuracy"),
        requests,
        content,
        releases_ns,
        scale,
        has_users=has_users,
        catalogue_bytes=_compute_catalogue_bytes(result),
    )
    return result, accuracy


def describe_scaling(
    before: TraceSource, after: TraceSource, scale: float, *, has_users: bool
) -> str:
    """Return the message that says how `after` was derived from `before`."""
    old_count, new_count = before.request_count, after.request_count
    if scale < 1:
        method = "those of a random sample of users" if has_users else "chosen at random"
        return f"workload.scale {scale:g} keeps {new_count:,} of {old_count:,} requests, {method}."
    new_item_count = after.items.content.cacheable_count - before.items.content.cacheable_count
    increase = _compute_catalogue_bytes(after) / max(_compute_catalogue_bytes(before), 1) - 1
    return (
        f"workload.scale {scale:g} adds {new_count - old_count:,} synthetic requests to the "
        f"trace's {old_count:,}, and {new_item_count:,} items, so a cache given in % grows by "
        f"{increase:.0%}."
    )
