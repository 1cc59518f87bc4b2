"""The access logs of Amazon S3, and of Application and Classic Load Balancers."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow.compute as pc

from edgesim.readers.tables.line_template import Field, FieldKind, SplitLines, split_lines
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.line_logs.columns import FieldRoles, match_sample, read_log
from edgesim.readers.traces.line_logs.requests import split_request
from edgesim.readers.traces.trace_file import TraceFile


def _list_fields(names: str) -> list[Field]:
    return [Field(name, kind=FieldKind.QUOTABLE) for name in names.split()]


def _split_entries(lines: Spans, template: Sequence[Field], last_required: str) -> SplitLines:
    """Split `lines`. The fields after `last_required` are optional, since AWS keeps adding some."""
    return split_lines(lines, template, [field.name for field in template].index(last_required) + 1)


_S3_PATTERN = r'^\S+ \S+ \[[^\]]+\] \S+ \S+ \S+ [A-Z\d]+\.[A-Z_.]+ \S+ ["-]'
_S3_TEMPLATE = [
    Field("bucket_owner"),
    Field("bucket", " ["),
    Field("time", "] "),
    *_list_fields(
        "remote_ip requester request_id operation key request_uri http_status error_code "
        "bytes_sent object_size total_time turn_around_time referer user_agent version_id host_id "
        "signature_version cipher_suite authentication_type host_header tls_version "
        "access_point_arn acl_required source_region"
    ),
]
_S3_ROLES = FieldRoles(
    {
        "time": "time",
        "user": "remote_ip",
        "host": "bucket",
        "url": "key",
        "query": "version_id",
        "cacheable": "operation",
        "method": "method",
        "status": "http_status",
        "size": "bytes_sent",
        "object_size": "object_size",
    },
    {"bytes_sent": False},
)

_BALANCER_PATTERN = r'\d{4}-[\d-]+T[\d:.]+Z \S+ \S+:\d+ \S+( -?[\d.]+){3}( (\d+|-)){4} "'
_CLASSIC_TEMPLATE = _list_fields(
    "time elb client target request_processing_time target_processing_time "
    "response_processing_time elb_status_code target_status_code received_bytes sent_bytes "
    "request user_agent ssl_cipher ssl_protocol"
)
_APPLICATION_TEMPLATE = [
    Field("type"),
    *_CLASSIC_TEMPLATE,
    *_list_fields(
        "target_group_arn trace_id domain_name chosen_cert_arn matched_rule_priority "
        "request_creation_time actions_executed redirect_url error_reason target_port_list "
        "target_status_code_list classification classification_reason conn_trace_id "
        "transformed_host transformed_uri request_transform_status"
    ),
]
_BALANCER_ROLES = FieldRoles(
    {"user": "client", "status": "elb_status_code", "size": "sent_bytes"}
    | {role: role for role in ("time", "method", "url")},
    {"sent_bytes": True},
)


def detect_s3_format(file: TraceFile) -> bool:
    return match_sample(file, _S3_PATTERN)


def detect_alb_format(file: TraceFile) -> bool:
    return match_sample(file, rf"^\w+ {_BALANCER_PATTERN}")


def detect_elb_format(file: TraceFile) -> bool:
    return match_sample(file, f"^{_BALANCER_PATTERN}")


def _split_s3_entries(lines: Spans) -> SplitLines:
    fields, is_malformed = _split_entries(lines, _S3_TEMPLATE, "total_time")
    fields["method"], urls = split_request(fields["request_uri"])
    # An operation on the bucket has no key.
    fields["key"] = fields["key"].replace_rows(fields["key"].equals(b"-"), urls)
    # The logged field follows the user agent, whose quotation marks S3 does not escape.
    fields["version_id"] = urls.partition(b"versionId=")[1].partition(b"&")[0]
    return SplitLines(fields, is_malformed)


def read_s3_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the entries in batches. Only objects are cacheable, not listings, ACLs or tags."""
    for batch in read_log(file, _S3_ROLES, _split_s3_entries):
        if "cacheable" in batch and "cacheable" not in file.spec.renamed:
            batch.columns["cacheable"] = pc.ends_with(batch.columns["cacheable"], ".OBJECT")
        yield batch


def _split_balancer_entries(lines: Spans, template: Sequence[Field]) -> SplitLines:
    fields, is_malformed = _split_entries(lines, template, "request")
    fields["client"] = fields["client"].rpartition(b":")[0]  # The port varies by connection.
    fields["method"], fields["url"] = split_request(fields.pop("request"))
    return SplitLines(fields, is_malformed)


def read_alb_batches(file: TraceFile) -> Iterator[InputTable]:
    split_fields = partial(_split_balancer_entries, template=_APPLICATION_TEMPLATE)
    return read_log(file, _BALANCER_ROLES, split_fields)


def read_elb_batches(file: TraceFile) -> Iterator[InputTable]:
    split_fields = partial(_split_balancer_entries, template=_CLASSIC_TEMPLATE)
    return read_log(file, _BALANCER_ROLES, split_fields)
