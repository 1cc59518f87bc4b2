"""Time `edgesim.replay` with one LRU cache on a generated trace in each text format.

The time includes reading and parsing the file. It needs an idle machine.
"""

import string
import tempfile
import time
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import edgesim
from edgesim.readers.tables.strings import get_buffers
from tools.benchmarks.timing import time_call
from tools.evaluation.harness import create_parser, print_table

ROW_COUNT = 2_000_000
ITEM_COUNT = 200_000
CLIENT_COUNT = 50_000
ROWS_PER_SECOND = 100
WRITE_BATCH_ROWS = 100_000
REPEAT_COUNT = 3


class LogTemplate(NamedTuple):
    row: str  # A format string, whose fields are the columns of `generate_columns`.
    header: str = ""
    forced_format: str | None = None


AGENT = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36"
)
REFERER = "https://www.example.com/watch/index.html"
COMMON = '{client} - - [{log_time}] "GET {path} HTTP/1.1" 200 {size}'
COMBINED = f'{COMMON} "{REFERER}" "{AGENT}"'
BALANCER = (
    "{iso_time} app/example/0123456789abcdef {client}:50123 198.51.100.1:80 0.001 0.048 0.000 200 "
    '200 498 {size} "GET https://www.example.com:443{path} HTTP/1.1" '
    f'"{AGENT}" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2'
)
TEMPLATES = {
    "csv": LogTemplate("{unix_time},{path},{size}", "time,item,size\n"),
    "time-id-size": LogTemplate("{second} {id} {size}"),
    "aligned": LogTemplate("  {second}   {id}   {size}"),
    "common": LogTemplate(COMMON),
    "combined": LogTemplate(COMBINED),
    "combined-cache": LogTemplate(f'www.example.com:443 {COMBINED} {{cache}} "-" 0.002'),
    "syslog": LogTemplate(f"<134>{{iso_time}} cache-aaa100 logs[4000]: {COMBINED}"),
    "log_format": LogTemplate(
        f"{COMBINED} www.example.com {{cache}}",
        forced_format='$remote_addr - $remote_user [$time_local] "$request" $status $bytes_sent '
        '"$http_referer" "$http_user_agent" $host $upstream_cache_status',
    ),
    "jsonl": LogTemplate(
        '{{"time_iso8601":"{iso_time}","remote_addr":"{client}","request_method":"GET",'
        '"request_uri":"{path}","status":200,"body_bytes_sent":{size},'
        f'"http_referer":"{REFERER}","http_user_agent":"{AGENT}",'
        '"upstream_cache_status":"{cache}"}}'
    ),
    "cloudfront": LogTemplate(
        "{date} {clock} FRA56-P1 {size} {client} GET d111111abcdef8.cloudfront.net {path} 200 "
        f"{REFERER} {AGENT.replace(' ', '%20')} - - {{cache}} {'R' * 56} cdn.example.com https 157 "
        "0.002 - TLSv1.3 TLS_AES_128_GCM_SHA256 {cache} HTTP/2.0 - - 50123 0.002 {cache} "
        "video/mp4 {size} - -".replace(" ", "\t"),
        "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) "
        "cs-uri-stem sc-status cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) "
        "x-edge-result-type x-edge-request-id x-host-header cs-protocol cs-bytes time-taken "
        "x-forwarded-for ssl-protocol ssl-cipher x-edge-response-result-type cs-protocol-version "
        "fle-status fle-encrypted-fields c-port time-to-first-byte x-edge-detailed-result-type "
        "sc-content-type sc-content-len sc-range-start sc-range-end\n",
    ),
    "iis": LogTemplate(
        "{date} {clock} 198.51.100.1 GET {path} - 443 - {client} "
        f"{AGENT.replace(' ', '+')} {REFERER} 200 0 0 {{size}} 15",
        "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip "
        "cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status sc-bytes time-taken\n",
    ),
    "squid": LogTemplate(
        "{unix_time}.125    120 {client} TCP_{cache}/200 {size} GET http://www.example.com{path} - "
        "HIER_DIRECT/203.0.113.5 video/mp4"
    ),
    "s3": LogTemplate(
        f"{'0123abcd' * 8} example-bucket [{{log_time}}] {{client}} - 3E57427F3EXAMPLE "
        'REST.GET.OBJECT videos{path} "GET /videos{path} HTTP/1.1" 200 - {size} {size} 14 13 '
        f'"{REFERER}" "{AGENT}" - {"H" * 76} SigV4 ECDHE-RSA-AES128-GCM-SHA256 AuthHeader '
        "example-bucket.s3.us-west-1.amazonaws.com TLSv1.2 - -"
    ),
    "alb": LogTemplate(
        f"https {BALANCER} arn:aws:elasticloadbalancing:us-east-2:123456789012:targetgroup/example/"
        '73e2d6bc24d8a067 "Root=1-58337281-1d84f3d73c47ec4e58577259" "www.example.com" '
        '"session-reused" 1 {iso_time} "forward" "-" "-" "198.51.100.1:80" "200" "-" "-" TID_1234'
    ),
    "elb": LogTemplate(BALANCER),
    "double-colon": LogTemplate("{second}::{id}::4::{unix_time}"),
    "twitter": LogTemplate("{second},q:q:1:8WTfjZU14ee:{id},29,{size},4,get,0"),
    "meta-cdn": LogTemplate(
        f"{{unix_time}}125,{'0123abcd' * 6}{{id}},1,{{size}},{{size}},547,-1,-1,86400,1,1,0,3,9,1",
        "timestamp,cacheKey,OpType,objectSize,responseSize,responseHeaderSize,rangeStart,rangeEnd,"
        "TTL,SamplingRate,cache_hit,item_value,RequestHandler,cdn_content_type_id,vip_type\n",
    ),
    "meta-kvcache": LogTemplate(
        "{unix_time},{id},48,GET,1,{size},1,0,366387042,3003229276",
        "op_time,key,key_size,op,op_count,size,cache_hits,ttl,usecase,sub_usecase\n",
    ),
    "wikipedia": LogTemplate(
        "{second}\t{id}\tjpeg\t{size}\t1.9E-4",
        "relative_unix\thashed_path_query\timage_type\tresponse_size\ttime_firstbyte\n",
    ),
}


def generate_columns(row_count: int) -> dict[str, pa.Array]:
    """Return the text of each field, for requests with Zipf(0.8) popularity."""
    rng = np.random.default_rng(0)
    shares = np.arange(1, ITEM_COUNT + 1) ** -0.8
    items = rng.choice(ITEM_COUNT, row_count, p=shares / shares.sum())
    ids = pa.array(rng.choice(10**10, ITEM_COUNT, replace=False)).cast(pa.string())
    sizes = pa.array(np.clip(rng.lognormal(9, 1.5, ITEM_COUNT), 100, 1e6).astype(int))
    clients = [f"10.{index >> 8}.{index & 255}.17" for index in range(CLIENT_COUNT)]
    seconds = np.arange(row_count) // ROWS_PER_SECOND
    unix_times = pa.array(1_773_705_540 + np.arange(seconds[-1] + 1))
    date_patterns = {
        "log_time": "%d/%b/%Y:%H:%M:%S +0000",
        "iso_time": "%Y-%m-%dT%H:%M:%S.125000Z",
        "date": "%Y-%m-%d",
        "clock": "%H:%M:%S",
    }
    columns = {
        "id": ids.take(items),
        "path": pc.binary_join_element_wise("/media/hls/", ids, "/720p.m4s", "").take(items),
        "size": sizes.take(items),
        "client": pa.array(clients).take(rng.integers(CLIENT_COUNT, size=row_count)),
        "cache": pa.array(["HIT", "MISS"]).take(rng.integers(2, size=row_count)),
        "second": pa.array(seconds),
        "unix_time": unix_times.take(seconds),
    }
    for name, pattern in date_patterns.items():
        columns[name] = pc.strftime(unix_times.cast(pa.timestamp("s")), pattern).take(seconds)
    return {name: values.cast(pa.string()) for name, values in columns.items()}


def write_trace(path: Path, template: LogTemplate, columns: Mapping[str, pa.Array]) -> None:
    with path.open("wb") as file:
        file.write(template.header.encode())
        for start in range(0, len(columns["id"]), WRITE_BATCH_ROWS):
            parts = []
            for literal, name, _, _ in string.Formatter().parse(f"{template.row}\n"):
                parts.append(literal)
                if name:
                    parts.append(columns[name].slice(start, WRITE_BATCH_ROWS))
            file.write(get_buffers(pc.binary_join_element_wise(*parts, ""))[1].data)


def measure_format(path: Path, name: str, columns: Mapping[str, pa.Array]) -> list[str]:
    """Return the table row of the fastest of `REPEAT_COUNT` replays."""
    template, row_count = TEMPLATES[name], len(columns["id"])
    write_trace(path, template, columns)
    replay = partial(edgesim.replay, path, "lru", "10000 items", format=template.forced_format)
    timings = []
    for _ in range(REPEAT_COUNT):
        start_cpu_s = time.process_time()
        elapsed_s, results = time_call(replay)
        timings.append((elapsed_s, time.process_time() - start_cpu_s))
    elapsed_s, cpu_s = min(timings)
    return [
        name,
        f"{path.stat().st_size / row_count:.0f}",
        f"{row_count / elapsed_s / 1e6:.2f}",
        f"{cpu_s / row_count * 1e9:.0f}",
        f"{results['hit_ratio'].item():.4f}",
    ]


def main() -> None:
    parser = create_parser(__doc__, TEMPLATES)
    parser.add_argument("--rows", type=int, default=ROW_COUNT, help="Rows in each trace.")
    arguments = parser.parse_args()
    warnings.simplefilter("error", UserWarning)  # A skipped row would shorten the work.
    columns = generate_columns(arguments.rows)
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            measure_format(Path(directory, "trace"), name, columns) for name in arguments.sections
        ]
    header = ["Format", "Bytes a row", "Million rows/s", "CPU ns a row", "Hit ratio"]
    print_table(header, *rows)


if __name__ == "__main__":
    main()
