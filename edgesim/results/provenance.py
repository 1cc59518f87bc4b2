"""One sweep point's scenario with every setting resolved, and with versions and input hashes."""

import hashlib
import platform
from typing import Any

from edgesim.common import units
from edgesim.common.version import VERSION
from edgesim.config.document import to_serializable
from edgesim.config.metrics import MetricEntry
from edgesim.experiment.execution.software import get_library_versions
from edgesim.experiment.policy_builder import get_plugin_specs
from edgesim.experiment.preparation import Experiment
from edgesim.model.policy_config import CachePolicy
from edgesim.plugins.api.devices import describe_devices
from edgesim.plugins.loader import PluginSpec

RESULTS_VERSION = 1


def _serialize_plugin(spec: PluginSpec) -> dict[str, Any]:
    return {"use": spec.label, **to_serializable(dict(spec.settings))}


def _serialize_cache_policy(policy: CachePolicy) -> dict[str, Any]:
    admission_spec = policy.admission_spec
    return (
        _serialize_plugin(policy.plugin_spec)
        | ({"ttl": units.format_duration(policy.ttl_ns)} if policy.ttl_ns else {})
        | ({"admission": _serialize_plugin(admission_spec)} if admission_spec else {})
    )


def _serialize_metric(entry: MetricEntry, spec: PluginSpec) -> str | dict[str, Any]:
    if entry.is_built_in:
        return entry.column_name
    direction = entry.get_direction()
    return (
        {"name": entry.column_name}
        | _serialize_plugin(spec)
        | ({"direction": direction.name.lower()} if direction else {})
    )


def build_resolved_scenario(experiment: Experiment) -> dict[str, Any]:
    """Return the scenario of one sweep point, with all defaults and its `provenance`."""
    scenario = experiment.scenario.model_dump(
        exclude={
            "metrics": True,
            "policies": True,
            "forecasters": True,
            "processes": True,
            "provenance": True,
            "designs": True,
            "sweep": True,
            "video": {"abr"},
            "network": {"core": {"policy"}},
        }
    )
    scenario["replications"] = experiment.replication_count
    if not experiment.workload.is_trace:  # A trace's duration comes from its data.
        scenario["duration"] = units.format_duration(experiment.workload.end_ns)
    scenario["network"]["cells"] = len(experiment.workload.cell_names)
    scenario["network"]["core"]["policy"] = _serialize_cache_policy(
        experiment.policy_configs[0].core_policy
    )
    if rule_spec := experiment.policy_configs[0].rule_spec:
        scenario["video"]["abr"] = _serialize_plugin(rule_spec)
    scenario["metrics"] = [
        _serialize_metric(entry, spec)
        for entry, spec in zip(experiment.scenario.metrics, experiment.metric_specs, strict=True)
    ]
    scenario["policies"] = [
        {"name": config.name, **_serialize_cache_policy(config.cell_policy)}
        | policy.model_dump(include={"copies", "prefetch_segments"}, exclude_none=True)
        | {
            key: str(path)
            for key, path in (("load", config.load_path), ("save", config.save_path))
            if path
        }
        | ({"placement": _serialize_plugin(config.placement_spec)} if config.placement_spec else {})
        | (
            {"forecaster": config.forecaster_name, "pool": config.pool_fraction}
            if config.forecaster_name
            else {}
        )
        for config, policy in zip(
            experiment.policy_configs, experiment.scenario.policies, strict=True
        )
    ]
    forecasters = experiment.forecast_config.specs if experiment.forecast_config else {}
    scenario["forecasters"] = [
        {"name": name, **_serialize_plugin(spec)} for name, spec in forecasters.items()
    ]
    specs = [spec for config in experiment.policy_configs for spec in get_plugin_specs(config)]
    scenario["processes"] = [_serialize_plugin(spec) for spec in experiment.topology.processes]
    specs += [*forecasters.values(), *experiment.topology.processes]
    if spec := experiment.workload.plugin_spec:
        scenario["workload"] = to_serializable(scenario["workload"]) | {"kind": spec.label}
        specs.append(spec)
    sources = {spec.file: spec.source for spec in specs if spec.file}
    sources |= {
        module.path: module.source
        for spec in specs
        for module in spec.modules.values()
        if module.is_local
    }
    source_hashes = {
        str(file): hashlib.sha256(source).hexdigest() for file, source in sources.items()
    }
    scenario["provenance"] = {
        "results_version": RESULTS_VERSION,
        "simulated_s": experiment.workload.end_ns / units.SECOND,
        "versions": {"edgesim": VERSION, "python": platform.python_version()}
        | get_library_versions(),
        "device": describe_devices(spec.device_name for spec in specs),
        "sha256": experiment.inputs | experiment.topology.inputs | source_hashes,
    }
    return scenario
