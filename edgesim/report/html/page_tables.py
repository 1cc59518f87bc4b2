"""The HTML report's tables of policies, groups, forecasters and events, as formatted text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, starmap

import pandas as pd

from edgesim.common.metrics import METRICS, VIDEO_METRICS, Direction
from edgesim.report.charts.policy_charts import select_largest_groups
from edgesim.report.contents import ReportContents
from edgesim.report.event_recovery.disturbance import (
    INSUFFICIENT_HISTORY,
    NEVER_DROPPED,
    NOT_RECOVERED,
    RECOVERED,
)
from edgesim.report.event_recovery.event_scopes import EventScope
from edgesim.report.event_recovery.recovery_table import compute_observation_window
from edgesim.report.event_recovery.timeline import Timeline
from edgesim.report.html.tables import MAX_ROWS, HtmlRow, HtmlTable
from edgesim.report.ranking import PolicyRanking
from edgesim.report.summary_index import SummaryIndex
from edgesim.report.sweep_view import PointView, SweepView
from edgesim.report.text import forecast_errors
from edgesim.report.text.comparisons import format_costs, format_gap, format_superlative
from edgesim.report.text.formatting import NO_VALUE, format_metric, format_seconds, is_ratio
from edgesim.report.text.policy_table import (
    PLAYBACK_METRICS,
    PolicyColumn,
    get_no_cache_label,
    get_policy_title,
    select_required_columns,
)
from edgesim.results.forecast_data import ForecastData
from edgesim.results.run_data import RunData

_MAX_COLUMNS = 40
_STATUS_SEVERITIES = {NEVER_DROPPED: 0, INSUFFICIENT_HISTORY: 1, RECOVERED: 2, NOT_RECOVERED: 3}


def get_titles(metrics: Iterable[str]) -> list[str]:
    return [METRICS[metric].title for metric in metrics]


def _truncate_rows(rows: Iterable[HtmlRow], row_count: int) -> tuple[list[HtmlRow], str]:
    """Return at most `MAX_ROWS` of the `row_count` `rows`, and a note if any are omitted."""
    shown = list(islice(rows, MAX_ROWS))
    note = f"The first {len(shown)} of {row_count:,} rows; summary.csv has all."
    return shown, note * (row_count > len(shown))


def _format_column_title(column: PolicyColumn) -> str:
    return METRICS[column.metric].title + " minus baseline" * column.is_difference


def _select_policy_columns(sweep: SweepView) -> list[PolicyColumn]:
    required = select_required_columns(sweep)
    columns = [column for column in required if column.has_interval]
    if any(len(point.summary.policies) > 1 for point in sweep.points):
        compared = dict.fromkeys([sweep.objective, sweep.primary_metrics[1]])
        columns += [PolicyColumn(metric, is_difference=True) for metric in compared]
    columns += [column for column in required if not column.has_interval]
    shown = {column.metric for column in columns}
    extras = ("backhaul_load", "latency_mean_s")
    return columns + [PolicyColumn(metric) for metric in extras if metric not in shown]


def build_policy_table(rankings: Sequence[PolicyRanking], keys: Sequence[str] = ()) -> HtmlTable:
    """Return a row for each policy of each of `rankings`, after a column for each of `keys`."""
    sweep, summaries = rankings[0].point.sweep, [ranking.summary for ranking in rankings]
    columns = _select_policy_columns(sweep)

    def build_row(ranking: PolicyRanking, policy: str) -> HtmlRow:
        summary, labels = ranking.summary, ranking.point.display_names if keys else []
        row = HtmlRow([*labels, summary.format_policy(policy)], [], policy, policy == ranking.best)
        if policy not in summary.finished:
            return row._replace(problem=summary.get_status(policy))
        return row._replace(cells=[column.format_cell(summary, policy) for column in columns])

    rows, note = _truncate_rows(
        (build_row(ranking, policy) for ranking in rankings for policy in ranking.summary.policies),
        sum(len(summary.policies) for summary in summaries),
    )
    no_cache_cells = [column.format_no_cache_cell(summaries) for column in columns]
    rows.append(HtmlRow([*[""] * len(keys), get_no_cache_label(sweep)], no_cache_cells))
    titles = list(map(_format_column_title, columns))
    return HtmlTable([*keys, get_policy_title(summaries)], titles, rows, note)


def build_prediction_table(sweep: SweepView) -> HtmlTable | None:
    """Return the predictors' values of the scenario's `metrics` at every point, if any."""
    pairs = [
        (point, policy)
        for point in (sweep.points if sweep.added_metrics else ())
        for policy in point.summary.finished
        if point.summary.placements[policy]
    ]

    def build_row(point: PointView, policy: str) -> HtmlRow:
        summary = point.summary
        cells = [
            summary.format_mean(policy, name, with_interval=True) for name in sweep.added_metrics
        ]
        return HtmlRow([*point.display_names, summary.format_policy(policy)], cells, policy)

    rows, note = _truncate_rows(starmap(build_row, pairs), len(pairs))
    note = f"Means over the cells and whole periods that have requests. {note}".strip()
    label_titles = [*sweep.keys, "Policy (placement)"]
    return HtmlTable(label_titles, get_titles(sweep.added_metrics), rows, note) if rows else None


def build_playback_table(sweep: SweepView) -> HtmlTable | None:
    """Return the playback metrics of every policy at every point, if the scenario has video."""
    pairs = [
        (point, policy)
        for point in sweep.points
        for policy in point.summary.finished
        if point.summary.has_nonzero("playbacks")
    ]
    others = ("startup_delay_p95_s", "switches_per_playback", "unwatched_ratio")
    columns = [*(PolicyColumn(name, True) for name in PLAYBACK_METRICS), *map(PolicyColumn, others)]

    def build_row(point: PointView, policy: str) -> HtmlRow:
        cells = [column.format_cell(point.summary, policy) for column in columns]
        return HtmlRow([*point.display_names, point.summary.format_policy(policy)], cells, policy)

    rows, note = _truncate_rows(starmap(build_row, pairs), len(pairs))
    note = f"The unwatched share is of the requested bytes. {note}".strip()
    titles = list(map(_format_column_title, columns))
    return HtmlTable([*sweep.keys, "Policy"], titles, rows, note) if rows else None


def _format_lead(ranking: PolicyRanking, other: str) -> str:
    if other == ranking.leader or other not in ranking.ranked:
        return "baseline" if other == ranking.leader == ranking.summary.baseline else NO_VALUE
    if not (lead := ranking.compute_lead(other)).value:
        return "tie"
    significance = "significant" if lead.is_significant else "not significant"
    name = f"over {other}: " * (other != ranking.summary.baseline)
    gap = format_gap([lead], " pp")
    return f"{gap}\n{name}{significance if lead.has_interval else 'no interval'}"


def _format_conclusion(ranking: PolicyRanking) -> str:
    if ranking.costs:
        return f"trade-off\n{format_costs(ranking.costs)}"
    return "best" if ranking.best else "inconclusive" if ranking.ranked[1:] else NO_VALUE


def build_leader_table(sweep: SweepView, rankings: Sequence[PolicyRanking]) -> HtmlTable:
    """Return a row for each of `rankings`, with its leader and the leader's costs."""
    has_runner_up = any(
        ranking.ranked[1] != ranking.summary.baseline
        for ranking in rankings
        if len(ranking.ranked) > 1
    )
    metrics = list(dict.fromkeys([sweep.objective, *sweep.primary_metrics]))

    def build_row(ranking: PolicyRanking) -> HtmlRow:
        labels, summary = ranking.point.display_names, ranking.summary
        if not ranking.ranked:
            return HtmlRow([*labels, NO_VALUE], [], problem="no values")
        cells = [summary.format_mean(ranking.leader, metric) for metric in metrics]
        cells.append(_format_lead(ranking, summary.baseline))
        if has_runner_up:
            cells.append(_format_lead(ranking, ranking.ranked[:2][-1]))
        cells.append(_format_conclusion(ranking))
        tie_count = len(ranking.tied) - 1
        leader = summary.format_policy(ranking.leader) + f" and {tie_count} more" * bool(tie_count)
        return HtmlRow([*labels, leader], cells, is_best=bool(ranking.best))

    titles = [*get_titles(metrics), "Lead over the baseline"]
    titles += [*["Lead over the runner-up"] * has_runner_up, "Conclusion"]
    rows, note = _truncate_rows(map(build_row, rankings), len(rankings))
    note += " pp is percentage points." * is_ratio(sweep.objective)
    superlative = format_superlative(sweep.objective, sweep.get_direction(sweep.objective))
    label_titles = [*sweep.keys, superlative[0].upper() + superlative[1:]]
    return HtmlTable(label_titles, titles, rows, note.strip())


def build_metric_table(summary: SummaryIndex) -> HtmlTable:
    """Return the mean of every metric that is non-zero for any policy, a column per policy."""
    policies = summary.finished[:_MAX_COLUMNS]
    rows = [
        HtmlRow([METRICS[name].title], [summary.format_mean(policy, name) for policy in policies])
        for name in [*METRICS, *VIDEO_METRICS, *summary.results.added_metrics]
        if any(abs(summary.get_mean(policy, name)) > 0 for policy in policies)
    ]
    note = "Means. Metrics that are zero or undefined for every policy are omitted"
    note += f", as are policies after the first {len(policies)}" * (policies != summary.finished)
    titles = list(map(summary.format_policy, policies))
    return HtmlTable([""], titles, rows, f"{note}; summary.csv has all.")


def build_group_table(contents: ReportContents) -> HtmlTable | None:
    if (groups := contents.select_finished_rows("groups")).empty:
        return None
    has_video = contents.summary.has_nonzero("playbacks")
    others = PLAYBACK_METRICS if has_video else ("latency_mean_s", "satisfaction")
    metrics = [*contents.sweep.primary_metrics, *others]
    metrics += [*["failed_ratio"] * bool(groups["failed_ratio"].any()), "requests"]
    means = groups.groupby(["group", "policy"])[metrics].mean().to_dict("index")
    names, group_count = select_largest_groups(groups), groups["group"].nunique()
    rows = [
        HtmlRow(
            [name, contents.summary.format_policy(policy)],
            [format_metric(metric, means[name, policy][metric]) for metric in metrics],
            policy,
        )
        for name in names
        for policy in contents.selection.line_policies
    ]
    note = f"The largest {len(names)} of {group_count:,} groups; groups.csv has all."
    note *= group_count > len(names)
    return HtmlTable(["Group", "Policy"], get_titles(metrics), rows, note)


def _build_named_rows(cells_by_name: Mapping[str, list[str]]) -> list[HtmlRow]:
    return [HtmlRow([name], cells) for name, cells in cells_by_name.items()]


def build_forecaster_table(results: RunData) -> HtmlTable | None:
    if not (rows := _build_named_rows(forecast_errors.build_scenario_rows(results))):
        return None
    note = forecast_errors.build_scenario_footnote(results)
    return HtmlTable(["Forecaster"], forecast_errors.SCENARIO_TITLES, rows, note)


def build_backtest_table(results: ForecastData) -> HtmlTable:
    rows = _build_named_rows(forecast_errors.build_backtest_rows(results))
    return HtmlTable(["Model"], forecast_errors.BACKTEST_TITLES, rows)


def _format_recovery(rows: pd.DataFrame, status_texts: Mapping[str, str]) -> str:
    """Summarise `rows`, one per replication. `status_texts` overrides the text of a status."""
    texts = {status: status for status in rows["status"]} | dict(status_texts)
    if len(times_s := rows.loc[rows["status"] == RECOVERED, "recovery_s"]):
        quantiles_s = times_s.quantile([0, 0.5, 1], interpolation="higher")
        low, median, high = map(format_seconds, quantiles_s)
        texts[RECOVERED] = median + f" ({low} to {high})" * (low != high)
    counts = rows["status"].value_counts()
    if len(counts) == 1:
        return texts[counts.index[0]]
    return "; ".join(
        f"{texts[str(status)]} in {count} of {len(rows)}" for status, count in counts.items()
    )


def _select_slowest_metrics(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each replication's row with the most severe status and the longest recovery."""
    ranked = rows.assign(severity=rows["status"].map(_STATUS_SEVERITIES))
    ranked = ranked.sort_values(["severity", "recovery_s"])
    return ranked.drop_duplicates("replication", keep="last")


def build_event_table(
    contents: ReportContents, event: EventScope, timeline: Timeline
) -> HtmlTable | None:
    """Return each policy's recovery from `event`, or None if it starts after the run's end."""
    recovery = contents.recovery[contents.recovery["event"] == event.number]
    if recovery.empty:
        return None
    is_last = compute_observation_window(event, timeline).stop == timeline.period_count
    not_recovered = "not recovered by the " + ("end" if is_last else "next event")
    has_failures = recovery.loc[recovery["metric"] == "failed_ratio", "during"].gt(0).any()
    metrics = [metric for metric in timeline.metrics if metric != "failed_ratio" or has_failures]
    rows = []
    for policy in contents.selection.marker_policies:
        policy_rows = recovery[recovery["policy"] == policy]
        slowest = _select_slowest_metrics(policy_rows)
        cells = [_format_recovery(slowest, {NOT_RECOVERED: not_recovered})]
        for metric in metrics:
            metric_rows = policy_rows[policy_rows["metric"] == metric]
            is_minimised = METRICS[metric].direction is Direction.MINIMISE
            status_texts = {NEVER_DROPPED: "never rose"} if is_minimised else {}
            expected, actual = (
                format_metric(metric, metric_rows[column].mean()) for column in ("usual", "during")
            )
            change = "no requests" if actual == NO_VALUE else f"{expected} → {actual}"
            cells.append(f"{change}\n{_format_recovery(metric_rows, status_texts)}")
        rows.append(HtmlRow([contents.summary.format_policy(policy)], cells, policy))
    window = format_seconds(recovery["window_s"].iloc[0])
    note = f"All values are averages over the same window: the {window} from the event's start."
    titles = ["Time to recover", *get_titles(metrics)]
    return HtmlTable([get_policy_title([contents.summary])], titles, rows, note)
