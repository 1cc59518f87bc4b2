"""The table of trace formats."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from edgesim.common.errors import ErrorCode
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.table import ColumnSpec
from edgesim.readers.traces.formats import TRACE_FORMATS, detect_trace_format, read_trace_file
from edgesim.readers.traces.trace_file import TraceFile
from tests.support.helpers import assert_cli_error, invoke_cli

COLUMNS = ColumnSpec(("item",), ("time",))
NAMED_FORMATS = [name for name in TRACE_FORMATS if name != "nginx-log-format"]
# Requests for the items 7 and 8.
SAMPLES = {
    "parquet": pd.DataFrame({"time": [1, 2], "item": [7, 8]}).to_parquet(),
    "oracle-general": np.array([(1, 7, 9, -1), (2, 8, 9, -1)], "<u4,<u8,<u4,<i8").tobytes(),
    "access-log": b'c - - [01/Jan/2024:00:00:01 +0000] "GET 7 HTTP/1.1" 200 9\n'
    b'c - - [01/Jan/2024:00:00:02 +0000] "GET 8 HTTP/1.1" 200 9\n',
    "umass-youtube": b"1.5 server client GETVIDEO 7 source\n2.5 server client GETVIDEO 8 source\n",
    "jsonl": b'{"time": 1, "item": 7}\n{"time": 2, "item": 8}\n',
    "w3c": b"#Fields: date time cs-uri\n2024-01-01 00:00:01 7\n2024-01-01 00:00:02 8\n",
    "s3": b'o - [01/Jan/2024:00:00:01 +0000] c - r REST.GET.OBJECT 7 "GET /7" 200 - 9 9 1 1\n'
    b'o - [01/Jan/2024:00:00:02 +0000] c - r REST.GET.OBJECT 8 "GET /8" 200 - 9 9 1 1\n',
    "alb": b'h2 2024-01-01T00:00:01Z b c:1 t:1 0 0 0 200 200 1 9 "GET 7 HTTP/2.0"\n'
    b'h2 2024-01-01T00:00:02Z b c:1 t:1 0 0 0 200 200 1 9 "GET 8 HTTP/2.0"\n',
    "elb": b'2024-01-01T00:00:01Z b c:1 t:1 0 0 0 200 200 1 9 "GET 7 HTTP/1.1"\n'
    b'2024-01-01T00:00:02Z b c:1 t:1 0 0 0 200 200 1 9 "GET 8 HTTP/1.1"\n',
    "squid": b"1.5 0 c TCP_HIT/200 9 GET 7 - NONE/- -\n2.5 0 c TCP_HIT/200 9 GET 8 - NONE/- -\n",
    "double-colon": b"1::7::5::1\n1::8::5::2\n",
    "twitter": b"1,7,1,9,1,get,0\n2,8,1,9,1,get,0\n",
    "meta-cdn": b"timestamp,cacheKey,objectSize,responseSize\n1,7,9,9\n2,8,9,9\n",
    "meta-kvcache": b"key,op,size,op_count,key_size\n7,GET,9,1,1\n8,GET,9,1,1\n",
    "wikipedia": b"relative_unix\thashed_path_query\tresponse_size\n1\t7\t9\n2\t8\t9\n",
    "time-id-size": b"1 7 9\n2 8 9\n",
    "delimited": b"time,item\n1,7\n2,8\n",
}


@pytest.mark.parametrize("name", NAMED_FORMATS)
def test_every_format_is_detected_and_read(name):
    path = Path("trace")
    path.write_bytes(SAMPLES[name])
    assert detect_trace_format(TraceFile(InputFile(path), COLUMNS)) == name
    batches = filter(len, read_trace_file(InputFile(path), COLUMNS))
    assert [str(item) for batch in batches for item in batch.columns["item"]] == ["7", "8"]


@pytest.mark.parametrize("name", NAMED_FORMATS)
def test_every_format_can_be_forced_by_each_of_its_names(name):
    path = Path("trace")
    path.write_bytes(SAMPLES[name])
    for alias in (name.upper(), *TRACE_FORMATS[name].aliases):
        assert detect_trace_format(TraceFile(InputFile(path), COLUMNS, alias)) == name


@pytest.mark.parametrize("command", ["replay", "run"])
@pytest.mark.parametrize(
    ("name", "code"),
    [("punched-cards", ErrorCode.UNKNOWN_NAME), ("combined", ErrorCode.UNSUPPORTED_FORMAT)],
)
def test_unknown_or_mismatched_format_is_rejected(command, name, code):
    Path("trace.csv").write_bytes(SAMPLES["delimited"])
    assert_cli_error(invoke_cli(command, "trace.csv", "--format", name), code, ["delimited"])


def test_umass_row_with_a_server_name_as_item_is_uncacheable():
    path = Path("trace")
    path.write_bytes(SAMPLES["umass-youtube"].replace(b" 8 ", b" v1.youtube.com "))
    [batch] = filter(len, read_trace_file(InputFile(path), COLUMNS))
    assert batch.columns["cacheable"].to_pylist() == [True, False]
