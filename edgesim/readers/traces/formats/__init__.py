"""The table of trace formats. A format is a module in this package and a row in `TRACE_FORMATS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.readers.tables import files, json_lines
from edgesim.readers.tables.reader import is_parquet, read_parquet_batches
from edgesim.readers.tables.table import ColumnSpec, InputTable, normalize_column_name
from edgesim.readers.traces.formats import (
    access_log,
    aws,
    delimited_text,
    double_colon,
    nginx_log_format,
    oracle_general,
    public_traces,
    squid,
    umass_youtube,
    w3c,
)
from edgesim.readers.traces.trace_file import TraceFile


class TraceFormat(NamedTuple):
    """How to recognise and read one format.

    Attributes:
        detect: Returns whether a file has this format, judged by its content. It is also called
            for a forced format, and may then accept weaker evidence.
        read: Returns the file's rows in batches, with the columns that `TraceFile.spec` selects.
        aliases: The other names that force this format. Formats may share one.
    """

    detect: Callable[[TraceFile], bool]
    read: Callable[[TraceFile], Iterator[InputTable]]
    aliases: Sequence[str] = ()


# The first format whose `detect` returns True is used. Binary formats must precede text formats,
# whose detectors raise an error on invalid UTF-8. `delimited` accepts every file, so it is last.
TRACE_FORMATS = {
    "parquet": TraceFormat(
        lambda file: is_parquet(file.input_file),
        lambda file: read_parquet_batches(file.input_file, file.spec),
    ),
    "oracle-general": TraceFormat(
        oracle_general.detect_format, oracle_general.read_batches, ("oracle", "oracleGeneralBin")
    ),
    "nginx-log-format": TraceFormat(nginx_log_format.detect_format, nginx_log_format.read_batches),
    json_lines.FORMAT_NAME: TraceFormat(
        lambda file: json_lines.detect_format(file.sample, is_forced=bool(file.forced_format)),
        lambda file: json_lines.read_batches(file.input_file, file.spec, file.sample, is_log=True),
        (
            *("json", "json-lines", "ndjson", "nginx", "nginx-json", "caddy", "traefik", "envoy"),
            *("cloudflare", "fastly", "akamai", "cloudfront", "google-cloud-cdn", "azure"),
        ),
    ),
    "w3c": TraceFormat(
        w3c.detect_format, w3c.read_batches, ("w3c-extended", "cloudfront", "iis", "akamai")
    ),
    "s3": TraceFormat(aws.detect_s3_format, aws.read_s3_batches, ("aws-s3",)),
    "alb": TraceFormat(aws.detect_alb_format, aws.read_alb_batches, ("aws-alb", "elb")),
    "elb": TraceFormat(aws.detect_elb_format, aws.read_elb_batches, ("aws-elb", "classic-elb")),
    "squid": TraceFormat(squid.detect_format, squid.read_batches, ("squid-native",)),
    "access-log": TraceFormat(
        access_log.detect_format,
        access_log.read_batches,
        (
            "combined",
            "common",
            "clf",
            "ncsa",
            "apache",
            "nginx",
            "varnish",
            "fastly",
            "syslog",
            "squid",
            "squid-combined",
        ),
    ),
    "double-colon": TraceFormat(
        double_colon.detect_format, double_colon.read_batches, ("::", "movielens", "dat")
    ),
    "twitter": TraceFormat(
        public_traces.detect_twitter_format, public_traces.read_twitter_batches, ("twemcache",)
    ),
    "meta-cdn": TraceFormat(
        public_traces.META_CDN.detect_format, public_traces.read_meta_cdn_batches, ("meta",)
    ),
    "meta-kvcache": TraceFormat(
        public_traces.META_KEY_VALUE.detect_format,
        public_traces.read_meta_key_value_batches,
        ("meta", "meta-kv", "kvcache"),
    ),
    "wikipedia": TraceFormat(
        public_traces.WIKIPEDIA.detect_format,
        public_traces.WIKIPEDIA.read_batches,
        ("wiki", "wikimedia"),
    ),
    "umass-youtube": TraceFormat(umass_youtube.detect_format, umass_youtube.read_batches),
    "time-id-size": TraceFormat(
        delimited_text.detect_time_id_size, delimited_text.read_time_id_size, ("webcachesim", "lrb")
    ),
    "delimited": TraceFormat(
        lambda _file: True,
        delimited_text.read_batches,
        ("csv", "tsv", "text", "txt", "xlsx", "excel"),
    ),
}


def _resolve_format_name(name: str) -> list[str]:
    """Return the keys of `TRACE_FORMATS` for `name`, whatever its letter case and punctuation."""
    if nginx_log_format.is_log_format(name):
        return ["nginx-log-format"]
    named_keys = [key for key in TRACE_FORMATS if key != "nginx-log-format"]
    if keys := [
        key
        for key in named_keys
        if name
        and normalize_column_name(name)
        in map(normalize_column_name, (key, *TRACE_FORMATS[key].aliases))
    ]:
        return keys
    raise InputError(
        f"workload.format: unknown format {quote_value(name)}. Write one of "
        f"{', '.join(sorted(named_keys))}, or an nginx log_format string in single quotes.",
        ErrorCode.UNKNOWN_NAME,
        key="workload.format",
    )


def detect_trace_format(file: TraceFile) -> str:
    """Return the name of the first format that matches `file`, among any that are forced."""
    names = (
        TRACE_FORMATS if file.forced_format is None else _resolve_format_name(file.forced_format)
    )
    for name in names:
        if TRACE_FORMATS[name].detect(file):
            return name
    detected_name = detect_trace_format(replace(file, forced_format=None))
    raise InputError(
        f"{file.path} does not match the format {quote_value(file.forced_format)}. It is "
        f"detected as {detected_name!r}. Correct or remove --format (workload.format).",
        ErrorCode.UNSUPPORTED_FORMAT,
        key="workload.format",
    )


def read_trace_file(
    input_file: files.InputFile, spec: ColumnSpec, forced_format: str | None = None
) -> Iterator[InputTable]:
    """Yield the rows of a trace file in batches, with the columns that `spec` selects."""
    with files.wrap_read_errors(input_file):
        file = TraceFile(input_file, spec, forced_format)
        name = detect_trace_format(file)
        label = "xlsx" if input_file.sheet_name and name == "delimited" else name
        for batch in TRACE_FORMATS[name].read(file):
            yield replace(batch, sources=batch.sources and batch.sources._replace(format=label))
