"""The top-level keys of a scenario, and those of workloads, policies and forecasts."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Never, Union

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    ValidationInfo,
    model_validator,
)

from edgesim.common.errors import InputError, quote_value
from edgesim.common.metrics import VIDEO_METRICS, validate_objective
from edgesim.config.cache_rules import CacheRules
from edgesim.config.costs import CostsConfig
from edgesim.config.demand import DemandConfig
from edgesim.config.events import AnyEvent
from edgesim.config.fields import (
    POSITIVE_DURATION,
    BitRate,
    CacheSize,
    ColumnReference,
    CopyRule,
    Duration,
    Encoding,
    EvictionConfig,
    Identifier,
    Integer,
    ItemSize,
    Keyword,
    NamedPluginConfig,
    Number,
    PluginConfig,
    PositiveDuration,
    RequestRate,
    Section,
    Share,
    StepDuration,
    TableSource,
    TableSources,
    TypeName,
    normalize_keyword,
    parse_default,
    wrap_in_list,
)
from edgesim.config.geography import MobilityConfig, UserGroupConfig
from edgesim.config.initial_span import InitialSpan
from edgesim.config.metrics import MetricEntries, get_directions
from edgesim.config.network import NetworkConfig
from edgesim.config.search_paths import list_table_files
from edgesim.config.video import PrefetchCount, VideoConfig
from edgesim.config.workload_kinds import PLUGIN_KIND, is_plugin_kind

FORMAT_VERSION = 1
MAX_REQUEST_RATE = 1e7  # Synthetic requests per second.
MAX_ITEMS = 100_000_000
MAX_ENTITIES_WITH_FEATURES = 10_000_000  # Synthetic items or users that have features.

type _TraceColumn = Literal[
    "time",
    "item",
    "user",
    "cell",
    "size",
    "bitrate",
    "method",
    "status",
    "cacheable",
    "object_size",
    "range",
    "ttl",
    "operation",
    "op_count",
    "key_size",
    "cache_status",
]
type _TraceTime = Annotated[
    Any,
    PlainSerializer(lambda value: None if value is None else str(value)),
    TypeName("date, number or duration"),
]


class PlacementEntry(PluginConfig):
    """A placement. A single value is short for `use`, and other keys are its settings."""


class PolicyEntry(EvictionConfig, NamedPluginConfig):
    """A policy to compare: an eviction policy or a predictor.

    A single value is short for `use`. Any key that is not listed here is a setting of the plug-in;
    `edgesim list NAME` shows those of a built-in.
    """

    placement: PlacementEntry | None = None
    """For a predictor: the placement that turns its scores into cache contents, such as `top`,
    `thrifty` or `joint`. By default, `top`, or `thrifty` for `auto`."""
    budget: Annotated[Any, TypeName("number or name")] = None
    """For the `thrifty` placement: the limit on the backhaul load, which is backhaul bytes over
    requested bytes. `lru` is that policy's load in the same replication, and `best-eviction` that
    of the eviction policy with the most hits. By default, `lru`, or `best-eviction` for a predictor
    that scores at every request, such as `auto`."""
    copies: CopyRule | None = None
    """Overrides `network.copies` for this policy."""
    forecaster: NamedPluginConfig | None = None
    """For a predictor: the load forecaster that schedules its prefetches and divides `pool`. It is
    the name of an entry of `forecasters`, or any other forecaster, which is then scored too."""
    pool: Share | None = None
    """With `forecaster`: the fraction of each cell's cache capacity that is redistributed in
    proportion to the cells' forecast daily loads. By default, 0.75."""
    prefetch_segments: PrefetchCount | None = None
    """Overrides `video.prefetch_segments` for this policy."""


def _expand_directories(source: object) -> object:
    """List the files of each directory, so that a run's fingerprint covers nested ones."""
    if not isinstance(source, list):
        return source
    return [file_path for path in source for file_path in list_table_files(path)]


class LoadSeriesConfig(Section):
    """A load series. A single value or a list is short for `path`."""

    path: Annotated[TableSources, AfterValidator(_expand_directories)]
    """The files or directories of the series: a wide table with a column per cell, or a long one
    with `time`, `cell` and `value`."""
    cells: list[Identifier] | None = Field(default=None, min_length=1)
    """The cells to read. By default, all."""
    columns: dict[Literal["time", "cell", "value", "part"], ColumnReference] = {}
    """The table's own names for these columns, as in `{value: smsin}` or `{cell: RNC+CI}`.
    Rows that differ in `part` are summed."""
    time_format: str | None = None
    """`s`, `ms`, `us` or `ns` for numeric times, a `strptime` pattern for dates, or `steps` for a
    column that counts periods. By default, it is inferred."""
    timezone: str | None = None
    """The IANA time zone of local hours and weekdays, such as `Europe/Rome`. By default, that of
    the times, and UTC for Unix times."""
    cell_from: Keyword[Literal["file", "folder"]] | None = None
    """Takes each cell from the name of its file, without dates and words such as `train`, or of its
    directory. By default, only if files have different loads at the same times."""
    encoding: Encoding | None = None
    """The encoding of the text files, such as `cp1252` or `utf-16`. By default, UTF-8."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"path": value}


class WorkloadSeriesConfig(LoadSeriesConfig):
    """A load series that sets the cells' request rates. A single value is short for `path`."""

    period: StepDuration = parse_default("1 h")
    """The interval over which loads are summed and rates are constant. It must divide a day and be
    at least 1 min."""


class ForecastSection(Section):
    """The settings that all forecasters of a scenario share."""

    interval: StepDuration = parse_default("1 h")
    """The length of a forecast step, counted from the start of the run. It must divide a day and be
    at least 1 min."""
    refresh: PositiveDuration = parse_default("6 h")
    """How often a forecaster that a policy uses recomputes its forecast for the next day."""
    pretrain: LoadSeriesConfig | None = None
    """A load series of other cells to pretrain on. With a trace or `workload.load`, only its loads
    before the run are used. By default, forecasters learn from the simulated cells alone."""


class WorkloadConfig(Section):
    data_keys: ClassVar[tuple[str, ...]] = ()  # The keys that hold files or tables.
    kind: str
    """The kind of workload."""
    size: ItemSize = parse_default("1 MB")
    """The size of items that have none of their own."""
    bitrate: BitRate = parse_default("5 Mbit/s")
    """The bit rate of items that have none of their own. A request counts towards `satisfaction` if
    it is delivered at this rate or faster."""
    scale: Number = Field(default=1, gt=0, le=1000)
    """Multiplies demand: the `rate` of a synthetic workload, or the number of users of a trace."""


class GeneratedWorkloadConfig(DemandConfig, WorkloadConfig):
    default_duration: ClassVar[str] = "1 d"


class SyntheticWorkloadConfig(GeneratedWorkloadConfig):
    data_keys = ("load",)
    capabilities: ClassVar[tuple[str, ...]] = ("truth", "users")
    items: Integer = Field(default=100_000, ge=1, le=MAX_ITEMS)
    """The number of items. All are known from the start, in shuffled order."""
    rate: RequestRate = Field(default="50/s", validate_default=True, le=MAX_REQUEST_RATE)
    """The mean request rate of all cells together."""
    users: Integer = Field(default=100_000, ge=1, le=MAX_ITEMS)
    """The number of users, who are equally active. A user is in the cell `user mod cells`."""
    size_spread: Number = Field(default=0, ge=0, le=3)
    """The σ of the log-normal distribution of item sizes, whose mean is `size`."""
    load: WorkloadSeriesConfig | None = None
    """A load series to which each cell's request rate is proportional. It sets the start time, the
    cell names and the default duration. `rate` is then the mean over its first week."""
    opens: dict[Identifier, Duration] = {}
    """Opening times by cell, as in `{6: 7 d}`. A cell has no requests or prefetches before it
    opens."""


class ZipfConfig(SyntheticWorkloadConfig):
    """Poisson requests with fixed Zipf popularity. The default `duration` is 1 d."""

    kind: Literal["zipf"] = "zipf"
    exponent: Number = Field(default=0.8, ge=0, le=20)
    """The Zipf exponent: the item of rank r is requested with a probability proportional to
    r^−`exponent`. At 0, all items are equally popular."""


class ShotNoiseConfig(SyntheticWorkloadConfig):
    """Items that are released, peak and fade, each as its own Poisson process.

    Items and users have features. The default `duration` is 7 d.
    """

    default_duration = "7 d"
    capabilities = ("truth", "users", "features")
    kind: Literal["shot-noise"] = "shot-noise"
    items: Integer = Field(default=50_000, ge=1, le=MAX_ENTITIES_WITH_FEATURES)
    """The number of items. They are released at uniformly random times, from ten lifetimes before
    the start to the end of the run."""
    rate: RequestRate = Field(default="0.25/s", validate_default=True, le=MAX_REQUEST_RATE)
    """The request rate of all cells together, averaged over a week."""
    users: Integer = Field(default=2000, ge=1, le=MAX_ENTITIES_WITH_FEATURES)
    """The number of users."""
    size_spread: Number = Field(default=0.5, ge=0, le=3)
    """The σ of the log-normal distribution of item sizes, whose mean is `size`."""
    lifetime: Annotated[int, replace(POSITIVE_DURATION, maximum="5 y")] = parse_default("6 h")
    """The age by which a typical item has had half of its requests. Requests are log-logistic in
    age, peak at 0.58 × `lifetime`, and end at 10 × `lifetime`."""
    popularity_spread: Number = Field(default=1, ge=0, le=5)
    """The σ of the log-normal distribution of requests per item."""
    activity_spread: Number = Field(default=1, ge=0, le=5)
    """The σ of the log-normal distribution of requests per user."""
    explained: Share = 0.7
    """The fraction of the variance in items' log popularity and lifetime, and in users'
    preferences, that features explain. It is also the probability that an item's genre is its true
    topic."""
    locality: Share = 0.7
    """The fraction of users who share a cell with others of the same favourite topic. The rest are
    assigned at random."""
    daily: Share = 0.6
    """The relative amplitude of the daily cycle, which peaks at 20:00. It is unused with `load`
    or `daily_profile`."""
    weekly: Number = Field(default=0.2, ge=-1, le=10)
    """The relative increase in demand at weekends. A run starts on Monday at 0:00. It is unused
    with `load` or `daily_profile`."""


class PreferenceConfig(SyntheticWorkloadConfig):
    """Zipf popularity overall, and users with preferences among 32 topics.

    The default `duration` is 7 d.
    """

    default_duration = "7 d"
    kind: Literal["preference"] = "preference"
    items: Integer = Field(default=10_000, ge=1, le=MAX_ITEMS)
    """The number of items."""
    exponent: Number = Field(default=0.8, ge=0, le=20)
    """The Zipf exponent: the item of rank r is requested with a probability proportional to
    r^−`exponent`. At 0, all items are equally popular."""
    rate: RequestRate = Field(default="0.5/s", validate_default=True, le=MAX_REQUEST_RATE)
    """The mean request rate of all cells together."""
    users: Integer = Field(default=1000, ge=1, le=MAX_ENTITIES_WITH_FEATURES)
    """The number of users. A user is in the cell `user mod cells`."""
    activity_spread: Number = Field(default=1, ge=0, le=5)
    """The σ of the log-normal distribution of requests per user."""
    similarity: Share = 0.5
    """The similarity of users' preferences, which are log-normal with σ = 4 × (1 − `similarity`).
    At 1, all are identical."""
    drift: Share = 0.1
    """The fraction of items that change rank in a day, in hourly steps."""


class PluginWorkloadConfig(GeneratedWorkloadConfig):
    """Requests from an `edgesim.WorkloadGenerator`. The default `duration` is 1 d.

    `kind` is `file.py:Class`, `package.module:Class`, the name of an installed plug-in, or from
    Python the class. Any key that is not listed here is passed to it as a setting.
    """

    model_config = ConfigDict(extra="allow")
    kind: Any
    rate: RequestRate | None = Field(default=None, le=MAX_REQUEST_RATE)
    """The mean request rate of all cells together. The plug-in's setting `rate` receives it, in
    requests per second."""

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def __getattr__(self, name: str) -> Never:
        """Hide the settings, so that one such as `load` is not taken for another kind's key."""
        raise AttributeError(name)


class RecordedWorkloadConfig(WorkloadConfig):
    since: _TraceTime = Field(default=None, alias="from")
    """The inclusive start of the requests to keep: a date, a number in the trace's time unit, or a
    duration after its first request."""
    until: _TraceTime = None
    """The exclusive end of the requests to keep, in the same forms as `from`."""


class TraceConfig(RecordedWorkloadConfig):
    """Recorded requests. The default `duration` is the whole trace."""

    data_keys = ("path", "users", "items")
    kind: Literal["trace"] = "trace"
    path: TableSources
    """The trace files."""
    format: str | None = None
    """The name of the files' format, such as `w3c`, or an nginx `log_format` string. By default, it
    is detected from each file's content."""
    encoding: Encoding | None = None
    """The encoding of the text files in `path`, `users` and `items`, such as `cp1252` or `utf-16`.
    By default, UTF-8."""
    users: TableSource | None = None
    """A table with the column `user`, optionally `as_of`, and any feature columns."""
    items: TableSource | None = None
    """A table with the column `item`, optionally `size`, `release`, `bitrate` and `as_of`, and any
    feature columns."""
    columns: dict[_TraceColumn, ColumnReference] = {}
    """The trace's own names for these columns, as in `{time: 1, item: lbn}`. An id or a time
    may have several, as in `host+uri` or `[date, time]`."""
    time_format: str | None = None
    """`s`, `ms`, `us` or `ns` for numeric times, or a `strptime` pattern for dates. By default, it
    is inferred."""
    cell_from: Keyword[Literal["file", "folder"]] | None = None
    """Takes each request's cell from the name of its file, without suffixes such as `.log.1.gz`, or
    of its directory."""
    rate: RequestRate | None = None
    """The request rate of a trace without times. One id per line, or a key-value trace, defaults
    to 1/s."""
    context: Annotated[list[str], BeforeValidator(wrap_in_list), TypeName("names")] | None = None
    """The columns that predictors receive with each request. By default, those of `device`,
    `weather`, `hour`, `battery`, `activity`, `location` and `rating` that exist."""
    rules: CacheRules = []
    """Cache keys, expiry and cacheability by URL pattern; or a YAML file with such a list."""
    revalidate: bool = False
    """Whether a cache renews an expired copy with a round trip and no body, as after a 304."""
    slice: ItemSize | None = None
    """The size of the parts in which objects are cached and fetched. By default, a miss fetches the
    whole object, even for a range."""
    size_includes_headers: bool | None = None
    """Whether the sizes of an HTTP log include the response headers. By default, the format says,
    or else it is inferred and reported."""


class MovieLensConfig(RecordedWorkloadConfig):
    """A MovieLens data set, in which each rating is a request."""

    data_keys = ("path",)
    kind: Literal["movielens"] = "movielens"
    path: TableSource
    """The unpacked directory, in the 100K, 1M or latest layout."""


# The model of each key of `workload_kinds.WORKLOAD_KINDS`.
WORKLOAD_MODELS: dict[str, type[WorkloadConfig]] = {
    model.model_fields["kind"].default: model
    for model in (
        *SyntheticWorkloadConfig.__subclasses__(),
        *RecordedWorkloadConfig.__subclasses__(),
    )
}
BUILT_IN_WORKLOAD_KEYS = {key for model in WORKLOAD_MODELS.values() for key in model.model_fields}

if TYPE_CHECKING:
    AnyWorkload = WorkloadConfig
else:
    AnyWorkload = Union[
        *(Annotated[model, Tag(kind)] for kind, model in WORKLOAD_MODELS.items()),
        Annotated[PluginWorkloadConfig, Tag(PLUGIN_KIND)],
    ]


def _get_workload_tag(workload: Any) -> str | None:
    kind = workload.get("kind") if isinstance(workload, dict) else getattr(workload, "kind", None)
    return PLUGIN_KIND if is_plugin_kind(kind) else kind


def _infer_workload_kind(keys: Any) -> Any:
    keys = {"kind": keys} if isinstance(keys, str) or is_plugin_kind(keys) else keys
    if isinstance(keys, WorkloadConfig):
        return keys
    if not isinstance(keys, dict):
        raise InputError(f"{quote_value(keys)} must be a mapping, as in {{key: value}}.")
    kind = keys.get("kind") or ("trace" if "path" in keys else "zipf")
    return keys | {"kind": kind if is_plugin_kind(kind) else normalize_keyword(str(kind))}


def _normalize_title(title: str) -> str:
    """Return `title` on one line, with a space for each run of whitespace or control characters."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", title).strip()


def _drop_false(value: object) -> object:
    return None if value is False else value


def _validate_objective(column: str, info: ValidationInfo) -> str:
    if not {"metrics", "costs", "video"} <= info.data.keys():  # That error is reported.
        return column
    directions = get_directions(info.data["metrics"])
    has_costs, has_video = bool(info.data["costs"]), bool(info.data["video"])
    return validate_objective(column, directions, has_costs=has_costs, has_video=has_video)


class Scenario(Section):
    """The keys at the top level of a scenario."""

    version: Literal[1] = 1
    """The version of the scenario format."""
    title: Annotated[str, AfterValidator(_normalize_title)] | None = Field(
        default=None, min_length=1, max_length=300, coerce_numbers_to_str=True
    )
    """A heading that is shown above the results. It affects no run and cannot be swept."""
    metrics: MetricEntries = []
    """Further result columns that compare predictions with requests, as in `[mse, ndcg@10,
    mine.py:function]`. It cannot be swept."""
    costs: CostsConfig | None = None
    """Prices, from which the results gain costs, savings against no cache, and the month in which
    each link passes a threshold. It affects no run."""
    video: Annotated[VideoConfig | None, BeforeValidator(_drop_false)] = None
    """Makes each request a playback of a segmented video, with an adaptive bit rate."""
    objective: Annotated[str, AfterValidator(_validate_objective)] | None = None
    """The metric that ranks the policies and designs. By default, `cost` if there are `costs`,
    `qoe_score` if there is `video`, and otherwise `hit_ratio`, or `network_hit_ratio` if only core
    caches have hits. It affects no run and cannot be swept."""
    seed: Integer = 1
    """The seed from which every random stream is derived."""
    replications: Integer | None = Field(default=None, ge=1, le=10_000)
    """The number of runs of each policy. By default, 5, or 1 for a trace."""
    duration: PositiveDuration | None = None
    """The simulated time, warm-up included. The default depends on the workload."""
    warmup: InitialSpan = parse_default("0 s")
    """The initial time that is simulated but not measured, or the date on which it ends."""
    warm_start: bool = False
    """Whether the caches start in their steady state. It needs a built-in generated workload.
    Predictors still learn only from the run, so they need `warmup`."""
    training: InitialSpan | None = None
    """The part of the warm-up that a predictor's `fit` receives. By default, all of it. The rest of
    the warm-up lets the trained predictor fill the caches before they are measured."""
    period: PositiveDuration = parse_default("1 h")
    """The interval between predictor updates, counted from the start of the run or a trace's first
    request."""
    network: NetworkConfig = NetworkConfig()
    """The cells, links and caches."""
    workload: Annotated[
        AnyWorkload,
        Discriminator(_get_workload_tag),
        BeforeValidator(_infer_workload_kind),
    ] = ZipfConfig()
    """The requests. A kind's name is short for `kind`. The default kind is `trace` if `path` is
    set, and otherwise `zipf`."""
    movement: MobilityConfig | None = None
    """The mobility model. By default, users are stationary."""
    groups: dict[Identifier, UserGroupConfig] = {}
    """Named groups of users, each with its own results. Users in no group form the group
    `others`."""
    events: list[AnyEvent] = Field(default=[], max_length=10_000)
    """Scheduled failures, cache changes and demand peaks. Where they overlap, a failure takes
    precedence, and otherwise the event that started last."""
    processes: list[PluginConfig] = Field(default=[], max_length=1000)
    """SimPy processes: generator functions that receive an `edgesim.Network`. Each run restarts
    them."""
    policies: list[PolicyEntry] = Field(
        default=["lru", "lfu", "ewma", "oracle"],
        validate_default=True,
        min_length=1,
        max_length=1000,
    )
    """The policies to compare. The first is the baseline."""
    forecasters: list[NamedPluginConfig] = Field(default=[], max_length=1000)
    """Forecasters to score on each cell's requested bytes per `forecast.interval`."""
    forecast: ForecastSection = ForecastSection()
    """The settings of all forecasters."""
    request_log: bool = False
    """Whether `run` saves every request in `requests.parquet`, and every admission, eviction and
    prefetch in `cache_events.parquet`. It changes no result and cannot be swept."""
    designs: dict[Identifier, Any] = {}
    """Named alternatives, each with the dotted keys that it changes, as in
    `{edge: {network.cache: 1 TB}}`. All run on the same demand, and are ranked by `objective`."""
    sweep: dict[str, Any] = {}
    """A list of values for each of any dotted keys, as in `{network.cache: [1%, 5%]}`. Every policy
    runs at every combination."""
    provenance: dict[str, Any] | None = None
    """The versions, input hashes and notes that are written to a saved scenario. It affects no
    run."""

    def list_added_metrics(self) -> list[str]:
        """Return the result columns that `video` and `metrics` add."""
        video_names = VIDEO_METRICS if self.video else ()
        return [*video_names, *(entry.column_name for entry in self.metrics)]


class ReplayArguments(Section):
    """The arguments of `edgesim replay`, validated like a scenario."""

    workload: Annotated[TraceConfig | MovieLensConfig, Field(discriminator="kind")]
    policies: list[PolicyEntry] = Field(max_length=1000)
    capacities: list[CacheSize] = Field(max_length=10_000)
    labels: list[str]  # The capacities as written.
    seed: Integer
