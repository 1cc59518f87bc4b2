"""Assigns users to the scenario's `groups`, by a column's values or at random."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import schema
from edgesim.config.geography import UserGroupConfig
from edgesim.config.loader import ConfigSource
from edgesim.workloads.cell_map import create_unknown_name_error
from edgesim.workloads.workload import BaseSource, BaseWorkload

_MAX_GROUPS = 1000
_DEFAULT_GROUP_NAME = "others"
_UNASSIGNED = np.iinfo(np.uint16).max

type BaseBuilder = Callable[[schema.Scenario], BaseWorkload]
type _GroupsByName = dict[
    str, tuple[str, UserGroupConfig]
]  # With each group's key in the scenario.


@dataclass(frozen=True)
class UserGroups:
    keys: list[str]  # Each group's key in the scenario. One key can define several groups.
    names: list[str]
    settings: list[UserGroupConfig]
    fixed_groups: Array  # Each user's group, if a column determines it.
    random_counts: Array  # How many of the other users each group gets.

    @property
    def sizes(self) -> Array:
        assigned = self.fixed_groups[self.fixed_groups != _UNASSIGNED]
        return np.bincount(assigned, minlength=len(self.names)) + self.random_counts

    def sample_assignment(self, rng: np.random.Generator) -> Array:
        """Return each user's group index."""
        groups = self.fixed_groups.copy()
        labels = np.arange(len(self.names), dtype=np.uint16).repeat(self.random_counts)
        groups[groups == _UNASSIGNED] = rng.permutation(labels)
        return groups


def _find_column(source: BaseSource, column: str) -> Array | None:
    for name in source.user_column_names:
        if name.casefold() == column.strip().casefold():
            return source.get_user_column(name)
    return None


def _read_column(
    column: str, scenario: schema.Scenario, source: BaseSource, build_base: BaseBuilder
) -> Array:
    """Return each user's value in `column`."""
    if not source.user_column_names:
        raise InputError(
            "synthetic users have no columns. Give the group a `share` instead.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    values = _find_column(source, column)
    if values is None and hasattr(scenario.workload, "context"):
        # The trace is read separately for it, since predictors see all of a workload's context.
        settings = scenario.workload.model_copy(update={"context": [column]})
        with contextlib.suppress(InputError):
            extended = build_base(scenario.model_copy(update={"workload": settings}))
            values = _find_column(extended.source, column)
    if values is None:
        raise create_unknown_name_error(column, "user or trace column", source.user_column_names)
    return values


def _factorize_values(
    values: Array, selected_values: list[str] | None, column: str
) -> tuple[Array, list[str]]:
    """Return each user's index among the distinct values, ignoring case, and those values.

    With `selected_values`, the index is 0 for any of those. It is -1 for users without a match.
    """
    codes, distinct = pd.factorize(values)
    texts = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in distinct]
    spellings = {text.casefold(): text for text in reversed(texts)}
    if selected_values:
        for value in selected_values:
            if value.casefold() not in spellings:
                raise create_unknown_name_error(value, f"{column} value", sorted(texts))
        indices = dict.fromkeys(map(str.casefold, selected_values), 0)
    else:
        indices = {folded: index for index, folded in enumerate(sorted(spellings))}
    user_indices = np.array([*(indices.get(text.casefold(), -1) for text in texts), -1])[codes]
    return user_indices, [spellings[folded] for folded in indices]


def _resolve_shares(groups: list[UserGroupConfig]) -> Array:
    """Return the shares of the unassigned users. Groups without one split the remainder."""
    shares = np.array([group.share or 0.0 for group in groups])
    if shares.sum() > 1 + 1e-9:
        raise InputError(
            f"the shares sum to {shares.sum():.4g}, which exceeds 1. Lower one of them.",
            ErrorCode.INVALID_VALUE,
        )
    is_implicit = [group.share is None and group.column is None for group in groups]
    shares[is_implicit] = max(1 - shares.sum(), 0) / max(sum(is_implicit), 1)
    return shares


def _validate_group(group: UserGroupConfig, source: BaseSource) -> None:
    if group.activity != 1 and not source.supports_group_activity:
        raise InputError(
            "`activity` needs a built-in synthetic workload, since a trace or a plug-in fixes its "
            "users' activity. Remove it.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    if group.tastes == "own" and not source.supports_group_tastes:
        raise InputError(
            "`tastes: own` needs the workload zipf or preference. Remove it.",
            ErrorCode.CONFLICTING_SETTINGS,
        )


def _add_groups(
    groups: _GroupsByName, key: str, names: list[str], settings: UserGroupConfig
) -> None:
    if len(groups) + len(names) > _MAX_GROUPS:
        raise InputError(
            f"{len(groups) + len(names):,} groups exceed the limit of {_MAX_GROUPS:,}. "
            "List the column's `values`, or use another column.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    for name in names:
        if name in groups:
            raise InputError(
                f"two groups have the name {quote_value(name)}. Rename one.",
                ErrorCode.DUPLICATE_VALUE,
            )
        groups[name] = key, settings


def resolve_user_groups(
    scenario: schema.Scenario, origin: ConfigSource, base: BaseWorkload, build_base: BaseBuilder
) -> UserGroups:
    if "users" not in base.workload.capabilities:
        problem = "the trace has no user column, which groups need. Add one, or remove groups."
        raise origin.build_error(["groups"], problem, ErrorCode.MISSING_COLUMN)
    fixed_groups = np.full(base.source.user_count, _UNASSIGNED, np.uint16)
    groups: _GroupsByName = {}
    columns: dict[str, Array] = {}
    for key, group in scenario.groups.items():
        with origin.locate_errors(["groups", key]):
            _validate_group(group, base.source)
            names = [key]
            if (column := group.column) is not None:
                if column not in columns:
                    columns[column] = _read_column(column, scenario, base.source, build_base)
                indices, values = _factorize_values(columns[column], group.values, column)
                names = names if group.values else values
                is_member = (indices >= 0) & (fixed_groups == _UNASSIGNED)
                fixed_groups[is_member] = len(groups) + indices[is_member]
            _add_groups(groups, key, names, group)
    with origin.locate_errors(["groups"]):
        shares = _resolve_shares([group for _, group in groups.values()])
        unassigned_count = np.count_nonzero(fixed_groups == _UNASSIGNED)
        random_counts = np.diff(np.rint(shares.cumsum() * unassigned_count).astype(int), prepend=0)
        if remainder := unassigned_count - random_counts.sum():
            if _DEFAULT_GROUP_NAME not in groups:
                _add_groups(groups, "", [_DEFAULT_GROUP_NAME], UserGroupConfig())
                random_counts = np.append(random_counts, 0)
            random_counts[list(groups).index(_DEFAULT_GROUP_NAME)] += remainder
    keys, settings = zip(*groups.values(), strict=True)
    return UserGroups(list(keys), list(groups), list(settings), fixed_groups, random_counts)
