"""Resolves a scenario's `metrics` into specs that any process can load."""

import inspect
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.metrics import METRICS, SAMPLE_COUNT_SUFFIX, VIDEO_METRICS, sum_counters
from edgesim.config.loader import ConfigSource
from edgesim.config.metrics import MetricEntry
from edgesim.config.schema import Scenario
from edgesim.kernel.counters import PERIOD
from edgesim.model.video.playback_counters import VIDEO_TOTALS
from edgesim.plugins.loader import PluginSpec, resolve_plugin

# The other columns of the tables that have a column for each metric. Swept keys are columns too.
_RESERVED_NAMES = {
    *METRICS,
    *VIDEO_METRICS,
    *sum_counters(np.zeros((1, 1), VIDEO_TOTALS), 1),
    *(PERIOD.names or ()),
    *Scenario.model_fields,
    *("policy", "replication", "status", "message", "placement", "bound", "seed_dependent"),
    *("partial", "overloaded_link", "overloaded_at_s"),
    *("cell", "block", "answer", "least", "unit", "low", "high", "value"),
}


def _resolve_function(entry: MetricEntry, source: ConfigSource) -> PluginSpec:
    if (name := entry.column_name) in _RESERVED_NAMES or name.endswith(SAMPLE_COUNT_SUFFIX):
        raise InputError(
            f"the column name {name!r} is reserved. Set another, as in "
            "{use: file.py:function, name: other}.",
            ErrorCode.DUPLICATE_VALUE,
        )
    spec = resolve_plugin(entry.use, entry.settings, source.search_directories)
    if callable(entry.use):
        spec = replace(spec, label=f"{getattr(entry.use, '__module__', '')}:{entry.function_name}")
    try:
        inspect.signature(spec.load_target()).bind("actual", "predicted", **spec.settings)
    except TypeError as error:
        raise InputError(
            f"{spec.name} cannot be called with the arguments (actual, predicted"
            f"{''.join(f', {key}=...' for key in spec.settings)}): {error}.",
            ErrorCode.INVALID_PLUGIN,
        ) from None
    except InputError:
        raise
    except ValueError:  # A compiled function may have no signature.
        pass
    return spec


def build_metric_specs(entries: Sequence[MetricEntry], source: ConfigSource) -> list[PluginSpec]:
    """Validate `entries`, and return a spec for each. That of a built-in has no target."""
    specs = []
    for index, entry in enumerate(entries):
        with source.locate_errors(["metrics", index]):
            specs.append(
                PluginSpec(entry.function_name)
                if entry.is_built_in
                else _resolve_function(entry, source)
            )
    return specs
