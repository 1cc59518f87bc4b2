"""Comparison of input files with the hashes that saved results record for them."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import InputError
from edgesim.config import document

_logger = logging.getLogger("edgesim")


def _get_hashes(settings: object) -> Mapping[str, Any]:
    match settings:
        case {"provenance": {"sha256": Mapping() as hashes}}:
            return hashes
    return {}


def _find_changed_inputs(recorded: object, current: object) -> list[str]:
    """Return the inputs that have different hashes in the `provenance` of the two documents."""
    old, new = _get_hashes(recorded), _get_hashes(current)
    return [name for name, digest in new.items() if old.get(name, digest) != digest]


def _read_text(path: Path) -> str:
    """Return the text in `path`, or "" if it is missing or unreadable."""
    with contextlib.suppress(InputError):
        return document.read_scenario_text(path)
    return ""


def diagnose_changed_inputs(
    given_scenario: Mapping[str, Any], resolved_scenario: Mapping[str, Any]
) -> list[Diagnostic]:
    """Return a diagnostic for each input that differs from the hash in `given_scenario`."""
    return [
        Diagnostic(
            DiagnosticCode.INPUT_CHANGED,
            f"{name} has changed: its SHA-256 hash differs from the one in the scenario's "
            "provenance, so these results may differ from the recorded ones.",
            name,
        )
        for name in _find_changed_inputs(given_scenario, resolved_scenario)
    ]


@contextlib.contextmanager
def log_changed_inputs(settings_file: Path) -> Iterator[None]:
    """Log each input whose hash in `settings_file` differs before and after the block."""
    old_text = _read_text(settings_file)
    yield
    if not old_text or (new_text := _read_text(settings_file)) == old_text:
        return
    with contextlib.suppress(InputError):  # The earlier file may not be valid YAML.
        old, new = (document.parse_yaml(text, settings_file.name) for text in (old_text, new_text))
        for name in _find_changed_inputs(old, new):
            _logger.warning("%s differs from the hash recorded with the earlier results.", name)
