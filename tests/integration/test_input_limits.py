"""Input beyond a documented limit is rejected early, and input within it is accepted."""

import gzip
from compression import zstd
from pathlib import Path

import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.readers.tables import files, reader
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    run_trace,
    write_file,
)

LIMIT_EXCEEDED = ErrorCode.LIMIT_EXCEEDED
ROWS = "time,item\n" + "0,a\n" * 300
LONG_TEXT = "x" * 5_000_000


def prepare_keys(keys):
    return prepare_experiment(*load_scenario(keys))


def replay_file(path):
    return edgesim.replay(path, policies=["lru"], capacities=["1 items"])


@pytest.mark.parametrize(
    ("parts", "code", "line", "limit"),
    [
        ([LONG_TEXT] * 4, LIMIT_EXCEEDED, 1, "2 MiB"),
        (["time,item\n0,", LONG_TEXT], LIMIT_EXCEEDED, 2, "2 MiB"),
        ([ROWS, "0,", LONG_TEXT, "\n"], LIMIT_EXCEEDED, 302, "2 MiB"),
        (["time,item", ",c" * 500_000], LIMIT_EXCEEDED, None, "20,000"),
        (["time,item\n0,a", "," * 500_000], LIMIT_EXCEEDED, None, "20,000"),
    ],
    ids=range(5),
)
def test_oversized_row_is_rejected(parts, code, line, limit):
    with expect_input_error(code, line=line, mentions=["t.csv", limit]):
        replay_file(write_file("t.csv", "".join(parts)))


def test_unclosed_quotation_does_not_swallow_the_following_rows():
    path = write_file("t.csv", ROWS + '0,"a\n' + "0,bbbbbbb\n" * 500_000)
    with pytest.warns(UserWarning, match="t.csv line 302"):
        assert replay_file(path).requests.item() == 500_300


@pytest.mark.parametrize(
    ("parts", "request_count"),
    [
        (["a\n" * 10, "b " * 500_000], 11),
        (["time,item,text\n0,a,", '"', "word, " * 200_000, '"\n'], 1),
    ],
    ids=range(2),
)
def test_long_row_within_the_limit_is_read(parts, request_count):
    assert replay_file(write_file("t.csv", "".join(parts))).requests[0] == request_count


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
@pytest.mark.parametrize(
    ("start", "unit"),
    [(b"time,item\n", b"0," + b"a" * 99 + b"\n"), (b"", bytes(24)), (b"PAR1", b"x")],
    ids=["text", "oracleGeneral", "Parquet"],
)
def test_decompression_bomb_is_rejected(monkeypatch, compress, start, unit):
    monkeypatch.setattr(files, "_UNCHECKED_BYTES", 1_000_000)
    compressed = compress(start) + compress(unit * (1_000_000 // len(unit))) * 5000
    Path("t.packed").write_bytes(compressed)
    with expect_input_error(LIMIT_EXCEEDED, mentions=["t.packed", "250"]):
        replay_file("t.packed")


def test_table_with_too_many_values_is_rejected(monkeypatch):
    monkeypatch.setattr(reader, "MAX_VALUES", 5)
    items = pd.DataFrame({"item": list("abc"), "genre": "war"})
    with expect_input_error(LIMIT_EXCEEDED, mentions=" 5 "):
        prepare_keys(create_trace_scenario(create_requests("a"), workload={"items": items}))


def create_events(count, **keys):
    return [{"at": f"{second} s"} | keys for second in range(count)]


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (
            {"network": {"cells": 50_000}, "events": create_events(201, kind="wipe")},
            "10,000,000",
        ),
        (
            {
                "network": {"cells": 50_000, "sites": "hex"},
                "events": create_events(201, kind="outage"),
            },
            "10,000,000",
        ),
        ({"events": create_events(1001, kind="surge")}, "1,000"),
        (
            {"events": create_events(3, kind="flash-crowd", rate="5000/s")},
            "1,000,000,000",
        ),
        (
            {"network": {"cells": 2000}, "groups": {f"g{n}": {} for n in range(501)}},
            "1,000,000",
        ),
        (
            {"network": {"core": {"topology": {"generator": "line", "nodes": 256}}}},
            "'255'",
        ),
        (
            {
                "network": {"core": {"topology": {"generator": "star", "nodes": 1000}}},
                "events": create_events(1001, kind="link"),
            },
            "1,001",
        ),
    ],
    ids=range(7),
)
def test_oversized_scenario_is_rejected(keys, value):
    with expect_input_error(LIMIT_EXCEEDED, mentions=value):
        prepare_keys(keys | {"policies": ["lru"]})


def test_many_single_cell_events_are_accepted():
    keys = {"network": {"cells": 50_000}, "events": create_events(2000, kind="wipe", cell=49_999)}
    events = prepare_keys(keys | {"policies": ["lru"]}).topology.events
    assert [event.cells for event in events] == [[49_999]] * 2000


def create_nested_aliases(first, step):
    """Return YAML with 60 anchors, each `step` with "@" replaced by an alias of the last."""
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {step.replace('@', f'*a{n}')}\n" for n in range(60)
    )


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (create_nested_aliases("[x]", "[@, @]"), "100,000"),
        (create_nested_aliases("{x: 1}", "{<<: [@, @]}"), "100,000"),
        (create_nested_aliases("[x]", "{? [@, @] : 1}"), "100,000"),
        (f"a: &a {'x' * 50_000}\nduration: [{'*a, ' * 500}]", "100,000"),
        ("seed: " + "[" * 200, " 100 "),
        ("".join(" " * n + "a:\n" for n in range(200)), " 100 "),
        (create_nested_aliases("[x]", "[[@]]"), " 100 "),
        ("a: &a {<<: *a}", " 100 "),
        ("#" * 1_000_001, "1 MB"),
        ("period: 1 ns", "period"),
        ("replications: 10000\nnetwork: {cells: 300}\nperiod: 1 y", "10,000,000"),
        (
            "policies: [belady]\nevents: [{kind: surge, at: 1 h, rate: 2000/s}]",
            ["line 2", "events", "belady"],
        ),
        (
            f"sweep: {{{', '.join(f'{key}: {list(range(1, 1001))}' for key in 'abc')}}}",
            "1,000,000,000",
        ),
    ],
    ids=range(13),
)
def test_scenario_file_beyond_a_limit_is_rejected(text, values):
    with expect_input_error(LIMIT_EXCEEDED, mentions=values) as caught:
        edgesim.run(write_file("s.yaml", text))
    assert "s.yaml" in str(caught.value)


def test_integer_with_9000_digits_is_rejected():
    with expect_input_error(ErrorCode.INVALID_VALUE, key="network.cells", mentions="s.yaml"):
        edgesim.run(write_file("s.yaml", "network: {cells: 0x" + "f" * 9000 + "}"))


def test_self_referential_mapping_is_rejected():
    keys = {}
    keys["network"] = keys
    with expect_input_error(LIMIT_EXCEEDED, mentions=" 100 "):
        edgesim.run(keys)


def test_sparse_trace_has_period_rows_only_for_its_requests():
    year = 365 * 86_400
    trace = create_requests(
        "ABAAB", time=[0, 70, year, 20 * year, 20 * year + 61], cell=[0, 1, 0, 0, 2]
    )
    keys = {"period": "1 min", "warmup": "1 d"}
    results = run_trace(trace, ["lru", "ewma"], **keys)
    sums = results.periods.query("policy == 'lru'").groupby("period")[["requests", "hits"]].sum()
    minutes = year // 60
    assert sums.index.tolist() == [0, 1, 1440, minutes, 20 * minutes, 20 * minutes + 1]
    assert sums.to_numpy().T.tolist() == [[1, 1, 0, 1, 1, 1], [0, 0, 0, 1, 1, 0]]
    measured = results.periods.query("not warmup").groupby("policy", sort=False)["backhaul_bytes"]
    assert measured.sum().tolist() == results.backhaul_bytes.tolist()
    results.save("out")
    assert len(edgesim.load("out").periods) == 2 * 6 * 3
    with expect_input_error(LIMIT_EXCEEDED, key="period"):
        run_trace(
            trace, ["lru", "lfu", "arc", "fifo"], events=[{"kind": "wipe", "at": "2 d"}], **keys
        )
