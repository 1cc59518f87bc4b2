"""A discrete-event simulator of caching at the mobile edge.

Operations, which return DataFrames:
    run: Simulate the policies of a scenario.
    replay: Compute the hit ratios of a trace in one cache.
    plan: Find the minimum cache size or link rate that meets targets.
    tune: Choose policies' settings on one span, and score them on a later one.
    forecast: Backtest traffic forecasters on load series.
    benchmark: Rank a predictor against the built-in policies, under a fixed protocol.
    load: Open the results that `run` or `forecast` saved.
    check: Run the conformance checks on a plug-in.

Plug-ins extend `Predictor`, `RequestPredictor`, `Placement`, `EvictionPolicy`, `AdmissionPolicy`,
`BitrateRule`, `Forecaster`, `WorkloadGenerator`, `Federated`, `Oracle` or `Agent`. `make_env`
creates a Gymnasium environment, and `edgesim.report` draws figures. Invalid input raises
`InputError`, whose `code` is an `ErrorCode`.

Example:
    >>> import edgesim
    >>> results = edgesim.run("shot-noise", set={"policies": ["lru", "auto"]}, out="results")
    >>> results.groupby("policy")[["hit_ratio", "backhaul_load"]].mean()

`help(edgesim.run)` describes a function, and the command `edgesim list NAME` a built-in policy.
"""

import os

from edgesim.common.version import VERSION

# Lazy, so that the command line starts without NumPy, pandas or Numba.
lazy from edgesim.agents.agent import Agent
lazy from edgesim.agents.factory import make_env
lazy from edgesim.api.benchmark import benchmark
lazy from edgesim.api.check import check
lazy from edgesim.api.forecast import forecast
lazy from edgesim.api.load import load
lazy from edgesim.api.plan import plan
lazy from edgesim.api.replay import replay
lazy from edgesim.api.results import (
    BenchmarkResults,
    ForecastResults,
    PlanResults,
    ReplayResults,
    Results,
    TuneResults,
)
lazy from edgesim.api.run import run
lazy from edgesim.api.tune import tune
lazy from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
lazy from edgesim.common.errors import ErrorCode, InputError
lazy from edgesim.common.units import seconds
lazy from edgesim.kernel.knapsack import best_set
lazy from edgesim.model.network.handle import Network
lazy from edgesim.plugins.api.admission import AdmissionPolicy, Request
lazy from edgesim.plugins.api.base import (
    Context,
    EvictionPolicy,
    Oracle,
    Placement,
    Plan,
    Predictor,
    Prospects,
)
lazy from edgesim.plugins.api.bitrate_rule import BitrateRule, PlayerState
lazy from edgesim.plugins.api.federated import Clients, Cohort, Federated, Server, Sums
lazy from edgesim.plugins.api.forecaster import Forecaster, Loads
lazy from edgesim.plugins.api.history import History
lazy from edgesim.plugins.api.outlook import Outlook, Usage
lazy from edgesim.plugins.api.period import Catalogue, Period, Roster, widen
lazy from edgesim.plugins.api.request_predictor import CompiledScorer, RequestPredictor
lazy from edgesim.plugins.api.workload import WorkloadContext, WorkloadGenerator
lazy from edgesim.workloads.theory import che_hit_ratio, static_hit_ratio, zipf_popularity

__version__ = VERSION
__all__ = [
    "AdmissionPolicy",
    "Agent",
    "BenchmarkResults",
    "BitrateRule",
    "Catalogue",
    "Clients",
    "Cohort",
    "CompiledScorer",
    "Context",
    "Diagnostic",
    "DiagnosticCode",
    "ErrorCode",
    "EvictionPolicy",
    "Federated",
    "ForecastResults",
    "Forecaster",
    "History",
    "InputError",
    "Loads",
    "Network",
    "Oracle",
    "Outlook",
    "Period",
    "Placement",
    "Plan",
    "PlanResults",
    "PlayerState",
    "Predictor",
    "Prospects",
    "ReplayResults",
    "Request",
    "RequestPredictor",
    "Results",
    "Roster",
    "Server",
    "Sums",
    "TuneResults",
    "Usage",
    "WorkloadContext",
    "WorkloadGenerator",
    "benchmark",
    "best_set",
    "che_hit_ratio",
    "check",
    "forecast",
    "load",
    "make_env",
    "plan",
    "replay",
    "run",
    "seconds",
    "static_hit_ratio",
    "tune",
    "widen",
    "zipf_popularity",
]

# In a checkout, edgesim.predictors and edgesim.scenarios are siblings of this directory.
if not os.path.isdir(os.path.join(__path__[0], "predictors")):
    __path__.append(os.path.dirname(__path__[0]))
