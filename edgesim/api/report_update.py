"""`edgesim report`: regenerating the report, figures and tables of saved results."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from edgesim.api.report_exports import ExportOptions, save_exports
from edgesim.api.results import REPORT_FILE
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.storage import output_directory
from edgesim.common.storage.locks import explain_write_errors, lock_directory
from edgesim.report.html.page import PAGE_TITLE_ELEMENT, render_forecast_page, render_run_page
from edgesim.report.planning.comparison import select_comparison
from edgesim.report.sweep_view import SweepView
from edgesim.report.text import conclusion, forecast_errors
from edgesim.results.forecast_data import ForecastData
from edgesim.results.loader import load_results
from edgesim.results.migration import build_migrated_files
from edgesim.results.run_data import RunData


class ReportUpdate(NamedTuple):
    conclusion: str  # The report's opening sentences.
    messages: list[str]  # What was written, and any warnings.


def _needs_backup(results: RunData | ForecastData, directory: Path) -> bool:
    """Return whether the report in `directory` may have content that the new one lacks."""
    if not output_directory.has_manifest(directory):  # As after `cp out/*`: edits are undetectable.
        return True
    # Version 0.1.0 stored its notes and its forecast chart only in the page.
    provenance = results.scenario["provenance"] if isinstance(results, RunData) else {}
    is_0_1_0 = provenance.get("versions", {}).get("edgesim") == "0.1.0"
    return is_0_1_0 and not (directory / "report-earlier.html").exists()


def _replace_page(
    results: RunData | ForecastData, directory: Path, at: Mapping[str, object], along: str | None
) -> Path | None:
    """Write the report. Return the backup of the previous one, if it needed one."""
    if isinstance(results, RunData):
        page, migrated_files = render_run_page(results, at, along).encode(), {}
    else:
        page = render_forecast_page(results).encode()
        migrated_files = build_migrated_files(directory)
    path, backup_path = directory / REPORT_FILE, None
    with explain_write_errors(directory):
        old_page = path.read_bytes() if path.is_file() else b""
        is_other_report = PAGE_TITLE_ELEMENT.encode() in old_page and old_page != page
        if is_other_report and _needs_backup(results, directory):
            suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
            candidates = (directory / f"report-earlier{suffix}.html" for suffix in suffixes)
            backup_path = path.rename(next(each for each in candidates if not each.exists()))
    output_directory.update_files(directory, migrated_files | {REPORT_FILE: page})
    return backup_path


def update_report(
    directory: Path,
    *,
    baseline: str | None,
    exports: ExportOptions,
    at: Mapping[str, str],
    along: str | None,
) -> ReportUpdate:
    """Regenerate `report.html` from the results in `directory`.

    Args:
        directory: The output directory of `run` or `forecast`.
        baseline: The policy that differences are taken from. None is the first policy.
        exports: The figures and tables to save in the subdirectory `figures`.
        at: Values of swept keys, which select the point that is shown in detail.
        along: The swept key on the x-axis of the sweep charts.
    """
    with lock_directory(directory if directory.is_dir() else None):
        results = load_results(directory, baseline)
        if (at or along) and not isinstance(results, RunData):
            raise InputError(
                f"{directory} holds the results of `edgesim forecast`, which have no sweep. "
                "Remove --at and --along.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        messages = save_exports(results, directory / "figures", exports, at, along)
        if backup_path := _replace_page(results, directory, at, along):
            messages.append(f"The earlier report is kept as {backup_path}.")
    if not isinstance(results, RunData):
        return ReportUpdate(" ".join(forecast_errors.describe_forecast(results)), messages)
    sweep = SweepView(results)
    comparison, point = select_comparison(sweep, at)
    if sweep.keys:
        messages.append(
            f"The report details the point {point.description}; use --at to select another."
        )
    return ReportUpdate(" ".join(conclusion.describe_results(sweep, comparison)), messages)
