"""Errors in the `events` and `processes` of a scenario."""

import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from tests.support.helpers import expect_input_error, write_file


@pytest.mark.parametrize(
    ("line", "code", "key", "mentions"),
    [
        ("events: [{kind: outage, at: 1 h, cell: 7}]", "unknown_name", "events.0", "'7'"),
        ("events: [{kind: wipe, at: 3 d}]", "conflicting_settings", "events.0.at", "3 d"),
        ("events: [{kind: surge, at: 1 d}]", "conflicting_settings", "events.0.at", "1 d"),
        ("events: [{kind: outtage, at: 1 h}]", "unknown_name", None, "'outage'"),
        ("events: [{at: 1 h}]", "missing_value", None, "kind"),
        ("events: [{kind: outage}]", "missing_value", "events.0.at", ()),
        ("events: [{kind: outage, at: 1 h, fro: 1 h}]", "unknown_key", "events.0.fro", "'for'"),
        ("events: [{kind: wipe, at: 1 h, for: 1 h}]", "conflicting_settings", "events.0", "`for`"),
        ("events: [{kind: wipe, at: 1 h, node: DE}]", "unknown_name", "events.0", "'DE'"),
        ("events: [{kind: backhaul, at: 1 h, rate: 100}]", "invalid_unit", "events.0.rate", "100"),
        (
            "events: [{kind: link, at: 1 h, cell: 0}]",
            "conflicting_settings",
            "events.0",
            "backhaul",
        ),
        (
            "events: [{kind: link, at: 1 h, between: [core, core]}]",
            "invalid_topology",
            "events.0",
            "'core'",
        ),
        (
            "events: [{kind: resize, at: 1 h, cache: 5 items}]",
            "conflicting_settings",
            "network",
            "5 items",
        ),
        ("processes: [lru]", "invalid_plugin", "processes.0", "file.py:function"),
        ("processes: [os:getcwd]", "invalid_plugin", "processes.0", "yield"),
    ],
)
def test_invalid_event_or_process_is_rejected_with_location(line, code, key, mentions):
    path = write_file("scenario.yaml", f"seed: 1\n{line}\n")
    with expect_input_error(ErrorCode(code), key=key, mentions=mentions) as caught:
        edgesim.run(path)
    assert "scenario.yaml" in str(caught.value)
