"""The summary table: means, paired differences and their 95% intervals."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.metrics import METRICS, SAMPLE_COUNT_SUFFIX, VIDEO_METRICS, Unit, sum_counters
from edgesim.kernel.counters import TOTALS
from edgesim.model.video.playback_counters import VIDEO_TOTALS
from edgesim.results import confidence

# The texts of the `no_interval` column.
_ONE_REPLICATION = "there is one replication"
_ONE_BLOCK = "the trace has too few requests"
_ONE_SEED = "the result depends on the seed and there is one replication; set replications to 5"


def compute_half_width(samples: Array) -> float:
    """Return the half-width of the 95% interval for the mean of independent `samples`."""
    return float(confidence.compute_t_half_widths(np.asarray(samples)))


class _Sample(NamedTuple):
    """One policy's metrics, or the paired differences of two policies' metrics."""

    run_values: Array  # Replication × metric.
    pseudo_values: Array | None  # Block × metric, on a trace.
    is_seed_dependent: bool

    def subtract(self, other: _Sample) -> _Sample:
        is_seed_dependent = self.is_seed_dependent or other.is_seed_dependent
        with np.errstate(invalid="ignore"):
            run_values = self.run_values - other.run_values
            if self.pseudo_values is None or other.pseudo_values is None:
                return _Sample(run_values, None, is_seed_dependent)
            return _Sample(run_values, self.pseudo_values - other.pseudo_values, is_seed_dependent)

    @property
    def size(self) -> int:
        return len(self.run_values if self.pseudo_values is None else self.pseudo_values)

    def explain_missing_interval(self) -> str:
        if self.size < 2:
            return _ONE_REPLICATION if self.pseudo_values is None else _ONE_BLOCK
        return _ONE_SEED if self.is_seed_dependent and len(self.run_values) == 1 else ""

    def compute_half_widths(self) -> Array:
        if self.pseudo_values is None:
            return confidence.compute_t_half_widths(self.run_values)
        # The columns after those of `METRICS` are those of `video` and the scenario's `metrics`.
        blocks, added_blocks = np.hsplit(self.pseudo_values, [len(METRICS)])
        runs, added_runs = np.hsplit(self.run_values, [len(METRICS)])
        flag = self.is_seed_dependent
        return np.append(
            confidence.compute_trace_half_widths(blocks, runs, is_seed_dependent=flag),
            confidence.compute_mean_half_widths(added_blocks, added_runs, is_seed_dependent=flag),
        )


def _compute_interval(
    sample: _Sample | None, metric_names: Sequence[str], *, is_difference: bool
) -> list[Array]:
    """Return the means and the intervals' bounds, clipped to the metrics' possible ranges."""
    if sample is None:
        return [np.full(len(metric_names), math.nan)] * 3
    units = [METRICS[name].unit for name in metric_names]
    upper_limits = np.array([1 if unit is Unit.FRACTION else math.inf for unit in units])
    lower_limits = np.where([is_difference or unit.is_signed for unit in units], -upper_limits, 0)
    means, margins = sample.run_values.mean(0), sample.compute_half_widths()
    with np.errstate(invalid="ignore"):
        bounds = np.clip([means - margins, means + margins], lower_limits, upper_limits)
    return [means, *bounds]


def _group_rows(table: pd.DataFrame, swept_keys: Sequence[str]) -> dict[Any, dict[str, Array]]:
    """Return the row indices by sweep point and policy, both in order of first appearance."""
    points: dict[Any, dict[str, Array]] = {}
    groups = table.groupby([*swept_keys, "policy"], sort=False, dropna=False).indices
    for name, rows in sorted(groups.items(), key=lambda group: group[1][0]):
        *point, policy = name if isinstance(name, tuple) else (name,)
        points.setdefault(tuple(point), {})[str(policy)] = np.asarray(rows)
    return points


class _SummaryBuilder:
    def __init__(self, runs: pd.DataFrame, blocks: pd.DataFrame, swept_keys: Sequence[str]) -> None:
        self._added_names = [
            name for name in runs.columns if f"{name}{SAMPLE_COUNT_SUFFIX}" in blocks
        ]
        video_names = [name for name in VIDEO_METRICS if name in runs and "playbacks" in runs]
        self.metric_names = [*METRICS, *video_names, *self._added_names]
        self._values = runs.reindex(columns=self.metric_names).astype(float).to_numpy()
        self._statuses = runs["status"].to_numpy()
        self._replications = runs["replication"].to_numpy(int)
        # Results of an earlier version lack this column, and the counters that were added since.
        flags = runs.reindex(columns=["seed_dependent"], fill_value=False)
        self._is_seed_dependent = flags.to_numpy(bool).ravel()
        self._counter_names = list(
            sum_counters(np.zeros((1, 1), VIDEO_TOTALS if video_names else TOTALS), 1)
        )
        for name in self._added_names:  # Sums, unlike means, can be averaged over replications.
            counts = blocks[name + SAMPLE_COUNT_SUFFIX]
            blocks = blocks.assign(**{name: (blocks[name] * counts).where(counts > 0, 0)})
            self._counter_names += [name, name + SAMPLE_COUNT_SUFFIX]
        self._counters = blocks.reindex(columns=self._counter_names).astype(float).to_numpy()
        self._block_rows = _group_rows(blocks, swept_keys)
        self._block_replications = blocks["replication"].to_numpy(int)
        self._block_indices = blocks["block"].to_numpy(int)

    def _compute_pseudo_values(self, point: Any, policy: str, replications: Array) -> Array:
        """Return block × metric, averaged over `replications`. A missing row gives NaN."""
        point_rows = self._block_rows.get(point, {})
        last_block_index = max(
            (self._block_indices[indices].max() for indices in point_rows.values()), default=0
        )
        rows = point_rows.get(policy, np.zeros(0, int))
        rows = rows[np.isin(self._block_replications[rows], replications)]
        counters = np.full(
            (len(replications), last_block_index + 1, len(self._counter_names)), math.nan
        )
        run_indices = replications.searchsorted(self._block_replications[rows])
        counters[run_indices, self._block_indices[rows]] = self._counters[rows]
        means = dict(zip(self._counter_names, counters.mean(0).T, strict=True))
        values, missing = (
            confidence.compute_pseudo_values(means),
            np.full(last_block_index + 1, math.nan),
        )
        for name in self._added_names:
            values[name] = confidence.compute_mean_pseudo_values(
                means[name], means[name + SAMPLE_COUNT_SUFFIX]
            )
        return np.column_stack([values.get(metric, missing) for metric in self.metric_names])

    def summarise_point(
        self, point: Any, policy_rows: dict[str, Array], baseline: str, by_blocks: bool
    ) -> Iterator[dict[str, Any]]:
        """Yield each policy's columns, as a value per metric or one for all."""
        statuses, finished_rows = {}, {}
        for policy, unordered_rows in policy_rows.items():
            rows = unordered_rows[self._replications[unordered_rows].argsort()]
            statuses[policy] = next(
                (status for status in self._statuses[rows] if status != "ok"), "ok"
            )
            if statuses[policy] == "ok":  # Otherwise the finished runs are a biased sample.
                finished_rows[policy] = rows

        def build_sample(policy: str, rows: Array) -> _Sample:
            replications = self._replications[rows]
            return _Sample(
                self._values[rows],
                self._compute_pseudo_values(point, policy, replications) if by_blocks else None,
                bool(self._is_seed_dependent[rows].any()),
            )

        samples = {policy: build_sample(policy, rows) for policy, rows in finished_rows.items()}

        def build_paired_sample(policy: str, other: str) -> _Sample | None:
            """Restrict `policy` to the replications that `other` also has."""
            rows = finished_rows[policy]
            is_shared = np.isin(self._replications[rows], self._replications[finished_rows[other]])
            if is_shared.all():
                return samples[policy]
            return build_sample(policy, rows[is_shared]) if is_shared.any() else None

        for policy, status in statuses.items():
            sample, difference = samples.get(policy), None
            if sample and policy != baseline and baseline in samples:
                minuend = build_paired_sample(policy, baseline)
                subtrahend = build_paired_sample(baseline, policy)
                difference = minuend.subtract(subtrahend) if minuend and subtrahend else None
            mean, low, high = _compute_interval(sample, self.metric_names, is_difference=False)
            mean_difference, difference_low, difference_high = _compute_interval(
                difference, self.metric_names, is_difference=True
            )
            yield {
                "policy": policy,
                "metric": np.array(self.metric_names, object),
                "status": status,
                "mean": mean,
                "low": low,
                "high": high,
                "baseline": baseline,
                "difference": mean_difference,
                "difference_low": difference_low,
                "difference_high": difference_high,
                "samples": sample.size if sample else 0,
                "samples_are": "blocks" if by_blocks else "replications",
                "no_interval": sample.explain_missing_interval() if sample else "",
            }


def build_summary(
    runs: pd.DataFrame,
    blocks: pd.DataFrame,
    *,
    by_blocks: bool | Sequence[bool],
    swept_keys: Sequence[str] = (),
    baseline: str | None = None,
) -> pd.DataFrame:
    """Return a row per sweep point, policy and metric, with differences paired within the point.

    Runs are paired by `replication` and blocks by `block`. Points and policies are listed in their
    order in `runs`. `by_blocks`, for all points or for each, selects intervals from time blocks.
    The baseline is a point's first policy, unless `baseline` names another that the point has.
    """
    policies = list(runs["policy"].unique())
    if baseline is not None and baseline not in policies:
        raise InputError(
            f"unknown baseline {quote_value(baseline)}. {suggest_choice(baseline, policies)}",
            ErrorCode.UNKNOWN_NAME,
            key="baseline",
        )
    if len(duplicates := runs[runs.duplicated([*swept_keys, "policy", "replication"])]):
        policy, replication = duplicates[["policy", "replication"]].iloc[0]
        raise InputError(
            f"replication {replication} of {quote_value(policy)} has two rows, so runs "
            "cannot be paired. Remove one.",
            ErrorCode.DUPLICATE_VALUE,
        )
    builder, points = _SummaryBuilder(runs, blocks, swept_keys), _group_rows(runs, swept_keys)
    flags = np.broadcast_to(by_blocks, len(points))
    parts = [
        part
        for (point, rows), flag in zip(points.items(), flags, strict=True)
        for part in builder.summarise_point(
            point, rows, baseline if baseline and baseline in rows else next(iter(rows)), flag
        )
    ]
    metric_count = len(builder.metric_names)
    table = pd.DataFrame(
        {
            name: np.concatenate([np.broadcast_to(part[name], metric_count) for part in parts])
            for name in parts[0]
        }
    )
    first_rows = np.repeat(
        [rows[0] for point in points.values() for rows in point.values()], metric_count
    )
    label_names = [name for name in ("placement", "bound") if name in runs]
    labels = runs[[*swept_keys, *label_names]].iloc[first_rows].reset_index(drop=True)
    return pd.concat([labels[list(swept_keys)], table, labels[label_names]], axis="columns")


def recompute_summary(
    summary: pd.DataFrame,
    runs: pd.DataFrame,
    blocks: pd.DataFrame,
    *,
    swept_keys: Sequence[str],
    baseline: str | None,
) -> pd.DataFrame:
    """Summarise shuffled or filtered `runs`, listing points and policies as `summary` does."""
    key_columns = [*swept_keys, "policy"]
    policy_rows = summary.drop_duplicates(key_columns)[[*key_columns, "samples_are"]]
    ordered = policy_rows.merge(pd.DataFrame(runs), on=key_columns)
    if len(ordered) < len(runs) or not len(runs):
        raise InputError(
            "the runs are empty, or have a policy or sweep point that the summary lacks. Keep at "
            "least one row, and do not rename policies.",
            ErrorCode.INSUFFICIENT_DATA,
        )
    by_blocks = (
        ordered.drop_duplicates(list(swept_keys) or ["samples_are"])["samples_are"] == "blocks"
    )
    return build_summary(
        ordered, blocks, by_blocks=by_blocks.tolist(), swept_keys=swept_keys, baseline=baseline
    )
