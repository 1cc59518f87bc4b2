"""The parts of URLs, and the matching of `rules` against them."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.config.cache_rules import CacheRule
from edgesim.readers.tables import strings

_SCHEME = r"^(?:[A-Za-z]+://)?"
_HOST = _SCHEME + r"(?:[^/?]*)"


def _escape_text(text: str) -> str:
    """Escape `text` for RE2, which rejects some of the escapes that `re.escape` writes."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def _translate_pattern(pattern: str) -> str:
    """Return the regular expression for a rule's `match`."""
    has_query, text = "?" in pattern, re.sub(_SCHEME, "", pattern)
    host, slash, path = text.partition("/")
    # A log may add the port to the host, or have no leading slash, as S3's keys do.
    start = f"(?:{_HOST}/|^)" if not host and slash else _SCHEME
    body = _escape_text(host) + (r"(?::\d+)?/" if host and slash else "") + _escape_text(path)
    wildcard, end = (".*", "$") if has_query else ("[^?]*", r"(?:\?|$)")
    return f"(?s){start}{body.replace(r'\*', wildcard)}{end}"


def match_rules(urls: pa.Array, rules: Sequence[CacheRule]) -> Array:
    """Return the index of the first rule that matches each URL, or `len(rules)`."""
    rule_indices, unmatched = np.full(len(urls), len(rules)), np.arange(len(urls))
    for index, rule in enumerate(rules):
        is_match = strings.match_regex(urls, _translate_pattern(rule.match))
        if is_match.any():
            rule_indices[unmatched[is_match]] = index
            urls, unmatched = urls.filter(~is_match), unmatched[~is_match]
    return rule_indices


def extract_parameter(urls: pa.Array, name: str) -> pa.Array:
    """Return the first `name=value` in each query, or an empty string."""
    pattern = rf"^[^?]*\?(?:[^&]*&)*?(?P<parameter>{_escape_text(name)}(?:=[^&]*)?)(?:&|$)"
    return pc.struct_field(pc.extract_regex(urls, pattern), 0).fill_null("")


def filter_query(urls: pa.Array, kept_parameters: Sequence[str]) -> pa.Array:
    """Return `urls` with only `kept_parameters` in their queries, in that order."""
    paths = pc.list_element(pc.split_pattern(urls, "?", max_splits=1), 0)
    if not kept_parameters:
        return paths
    parameters = [extract_parameter(urls, name) for name in kept_parameters]
    query = pc.binary_join_element_wise(*parameters, pa.scalar("&", urls.type))
    query = pc.utf8_trim(pc.replace_substring_regex(query, "&+", "&"), "&")
    return pc.utf8_rtrim(pc.binary_join_element_wise(paths, query, pa.scalar("?", urls.type)), "?")


def get_directories(urls: pa.Array) -> pa.Array:
    """Return each URL up to the last slash of its path."""
    return pc.replace_substring_regex(filter_query(urls, ()), "[^/]*$", "", max_replacements=1)


def get_prefixes(urls: pa.Array, depth: int) -> pa.Array:
    """Return the first `depth` directories of each path; all of it if it has fewer; or ""."""
    pattern = rf"{_HOST}(?P<prefix>(?:/[^/?]*){{1,{depth}}}/?)"
    return pc.struct_field(pc.extract_regex(urls, pattern), 0).fill_null("")
