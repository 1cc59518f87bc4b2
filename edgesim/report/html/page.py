"""Rendering of `report.html`, a single file that needs no network access and no scripts."""

import base64
import re
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath
from typing import Any

import jinja2
from markupsafe import Markup, escape

from edgesim.common import units
from edgesim.config import document
from edgesim.experiment.sweep.labels import DESIGN_KEY
from edgesim.report.charts import chart
from edgesim.report.charts.forecast_charts import build_backtest_charts
from edgesim.report.charts.future_charts import build_future_charts, build_trend_charts
from edgesim.report.charts.style import ignore_user_style
from edgesim.report.charts.training_curves import build_training_charts
from edgesim.report.contents import MAX_EVENTS, ReportContents
from edgesim.report.html import network_tables, page_tables
from edgesim.report.html.tables import HtmlRow, HtmlTable
from edgesim.report.planning.page_section import build_comparison_context
from edgesim.report.ranking import PolicyRanking
from edgesim.report.text import forecast_errors
from edgesim.report.text.conclusion import describe_comparison, describe_rankings
from edgesim.report.text.formatting import format_count, join_names
from edgesim.report.text.growth_summary import build_growth_rows
from edgesim.report.text.policy_table import build_footnotes, describe_scenario
from edgesim.results.forecast_data import ForecastData
from edgesim.results.run_data import RunData

# Every version's page has this title, which identifies it in a directory without a manifest.
PAGE_TITLE_ELEMENT = "<title>edgesim report</title>"
_MAX_GROWTH_ROWS = 15
_MULTIPLE_COMPARISON_THRESHOLD = 5  # Policies × sweep points.
# The directories of an absolute path in a message. Within quotes, they may contain spaces.
_DIRECTORY_PATTERN = re.compile(r"(?<=')/(?:[^/']+/)+(?=[^/']*')|(?<![^\s(\[\"])/(?:[^\s/]+/)+")
_RIGHT_TO_LEFT_PATTERN = re.compile("[\u0590-\u08ff]+(?: [\u0590-\u08ff]+)*")


def _redact_paths(node: object) -> object:
    """Return a scenario's `node` with file names for absolute paths, since reports are shared."""
    if isinstance(node, dict):
        return {
            _redact_paths(key): _redact_paths(value)
            for key, value in node.items()
            if key != "sweep_folders"
        }
    if isinstance(node, list):
        return [_redact_paths(value) for value in node]
    return PurePath(node).name if isinstance(node, str) and PurePath(node).is_absolute() else node


def _isolate_right_to_left(text: str) -> Markup:
    """Wrap right-to-left names in `<bdi>`, or they would reorder the adjacent numbers."""
    return Markup(_RIGHT_TO_LEFT_PATTERN.sub(r"<bdi>\g<0></bdi>", str(escape(text))))


def _render_images(content: chart.Chart) -> list[tuple[str, str]]:
    """Return the data URL and the alternative text of each panel."""
    return [
        (f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}", alt_text)
        for svg, alt_text in chart.render_svg_panels(content)
    ]


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgesim.report", "html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["title_element"] = Markup(PAGE_TITLE_ELEMENT)
    environment.filters["render_images"] = _render_images
    environment.filters["isolate_rtl"] = _isolate_right_to_left
    environment.filters["redact_directories"] = lambda text: _DIRECTORY_PATTERN.sub("", text)
    environment.filters["dump_settings"] = lambda settings: document.dump_yaml(
        _redact_paths(settings)
    )
    return environment


def _build_ranking_context(contents: ReportContents) -> dict[str, Any]:
    sweep, comparison = contents.sweep, contents.comparison
    rankings = [PolicyRanking(point) for point in sweep.points]
    detail_rankings = [ranking for ranking in rankings if ranking.point is contents.point]
    context: dict[str, Any] = {
        "conclusion": describe_comparison(comparison)
        if comparison
        else describe_rankings(rankings),
        "comparison": comparison and build_comparison_context(comparison),
        "policy_table": page_tables.build_policy_table(detail_rankings),
        "point_description": None,
    }
    if sweep.keys:
        dimensions = [
            f"{key} ({format_count(len(names), 'value')})"
            for key, names in sweep.display_names.items()
        ]
        has_competition = any(len(ranking.ranked) > 1 for ranking in rankings)
        context |= {
            "point_description": contents.point.description,
            "sweep_description": f"A sweep over {join_names(dimensions)}."
            * (sweep.keys != [DESIGN_KEY]),
            "leader_table": has_competition and page_tables.build_leader_table(sweep, rankings),
            "sweep_table": page_tables.build_policy_table(rankings, sweep.keys),
        }
    return context


def _build_event_context(contents: ReportContents) -> dict[str, Any]:
    if not (timeline := contents.timeline):
        return {"events": []}
    events = []
    for event in timeline.events[:MAX_EVENTS]:
        concurrent = [str(other.number) for other in timeline.events if event.contains_start(other)]
        table = page_tables.build_event_table(contents, event, timeline)
        events.append((event, table, join_names(concurrent)))
    return {
        "events": events,
        "omitted_event_count": max(len(timeline.events) - MAX_EVENTS, 0),
        "period": units.format_duration(timeline.period_ns),
    }


@ignore_user_style()
def render_run_page(
    results: RunData, at: Mapping[str, object] | None = None, along: str | None = None
) -> str:
    """Return the report of a scenario. `at` and `along` are as for `ReportContents`."""
    contents = ReportContents(results, at, along)
    sweep, summary = contents.sweep, contents.summary
    footnotes = build_footnotes(summary)
    if summary.has_intervals:
        footnotes.append(
            "A difference is statistically significant if its paired interval excludes zero."
        )
        if len(summary.finished) * len(sweep.points) > _MULTIPLE_COMPARISON_THRESHOLD:
            footnotes.append(
                "There is no correction for multiple comparisons: each has a false positive rate "
                "of about 5%."
            )
    template = _get_environment().get_template("report.html.jinja")
    return template.render(
        _build_ranking_context(contents) | _build_event_context(contents),
        title=results.scenario.get("title"),
        description=describe_scenario(summary),
        styles=contents.selection.styles,
        problems=list(map(sweep.replace_labels, results.problems)),
        notes=list(map(sweep.replace_labels, results.notes)),
        footnotes=footnotes,
        prediction_table=page_tables.build_prediction_table(sweep),
        playback_table=page_tables.build_playback_table(sweep),
        group_table=page_tables.build_group_table(contents),
        peak_table=network_tables.build_peak_table(contents),
        link_table=network_tables.build_link_table(contents),
        tier_table=network_tables.build_tier_table(contents),
        error_table=page_tables.build_forecaster_table(contents.results),
        metric_table=summary.finished and page_tables.build_metric_table(summary),
        charts=contents.build_charts(),
        settings=results.scenario,
    )


def _build_growth_table(results: ForecastData) -> HtmlTable | None:
    titles, cells_by_name, footnote = build_growth_rows(results, _MAX_GROWTH_ROWS)
    rows = [HtmlRow([name], cells) for name, cells in cells_by_name.items()]
    return HtmlTable(["Cell"], titles, rows, footnote) if rows else None


@ignore_user_style()
def render_forecast_page(results: ForecastData) -> str:
    """Return the report of `edgesim forecast`."""
    template = _get_environment().get_template("forecast.html.jinja")
    return template.render(
        description=forecast_errors.describe_backtest(results),
        conclusion=forecast_errors.describe_forecast(results),
        growth_table=_build_growth_table(results),
        trend_charts=build_trend_charts(results),
        future_charts=build_future_charts(results),
        error_table=page_tables.build_backtest_table(results),
        footnotes=forecast_errors.build_backtest_footnotes(results),
        notes=results.notes,
        problems=results.problems,
        charts=build_backtest_charts(results),
        training_charts=build_training_charts(results.records, {}),
        settings=results.settings,
    )
