"""The parts of a logged request, and the cache key that they form."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edgesim.readers.tables.spans import Spans, join_spans

_MAX_SCHEME_LENGTH = len("https://")


class RequestLine(NamedTuple):
    method: Spans
    url: Spans


def split_request(requests: Spans) -> RequestLine:
    """Split `GET /a HTTP/1.1`. The version may be absent, and the URL may contain spaces."""
    method, remainder, _ = requests.strip().partition(b" ")
    url, version, has_space = remainder.rpartition(b" ")
    has_version = has_space & version.startswith(b"HTTP/")
    return RequestLine(method, remainder.replace_rows(has_version, url).strip())


def clear_hyphens(values: Spans) -> Spans:
    """Return `values` with an empty string for each `-`, which logs write for an absent value."""
    return values.clear_rows(values.equals(b"-"))


def _remove_default_port(hosts: Spans) -> Spans:
    return hosts.removesuffix(b":80").removesuffix(b":443")


def build_keys(urls: Spans, hosts: Spans | None, queries: Spans | None) -> pa.Array:
    """Return the host, path and `?query` of each request, or an empty string if it has no URL.

    An absolute URL loses its scheme, and its host replaces the row of `hosts`. A URL's own query
    replaces the row of `queries`.
    """
    urls, blanks = clear_hyphens(urls), Spans(urls.data, urls.starts, urls.starts)
    is_missing, is_path = urls.lengths == 0, urls.startswith(b"/")
    hosts = blanks if hosts is None else clear_hyphens(hosts).clear_rows(is_missing)
    if not (is_path | is_missing).all():
        heads = Spans(
            urls.data, urls.starts, np.minimum(urls.starts + _MAX_SCHEME_LENGTH, urls.stops)
        )
        _, remainders, is_absolute = heads.partition(b"://")
        is_absolute &= ~is_path
        authorities, _, has_path = Spans(urls.data, remainders.starts, urls.stops).partition(b"/")
        hosts = hosts.replace_rows(is_absolute, authorities)
        urls = urls.replace_rows(is_absolute, Spans(urls.data, authorities.stops, urls.stops))
        is_path |= is_absolute & has_path
    queries = blanks if queries is None else clear_hyphens(queries)
    separators = np.zeros((3, len(urls)), np.uint8)
    if (has_host := hosts.lengths > 0).any():
        hosts = _remove_default_port(hosts)
        separators[1, has_host & ~is_path] = ord("/")
    if queries.lengths.any():
        queries = queries.removeprefix(b"?").clear_rows(is_missing | urls.partition(b"?")[2])
        separators[2, queries.lengths > 0] = ord("?")
    return join_spans((hosts, urls, queries), separators)
