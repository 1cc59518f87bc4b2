"""Non-fatal conditions that results report, such as skipped rows and assumed defaults."""

from enum import StrEnum, auto
from typing import NamedTuple


class DiagnosticCode(StrEnum):
    """The condition that a `Diagnostic` reports. Codes are stable; message text is not."""

    # Traces and their tables.
    INPUT_FORMAT = auto()  # How a set of like files was read.
    TABLES_SKIPPED = auto()  # Members of an archive, or sheets of a workbook.
    ROWS_SKIPPED = auto()
    VALUES_SKIPPED = auto()  # Text in a numeric feature column.
    ROWS_UNCACHEABLE = auto()
    REQUESTS_OUTSIDE_WINDOW = auto()
    COLUMN_UNUSED = auto()
    MULTIPLE_ITEM_SIZES = auto()
    DEFAULT_ITEM_SIZE = auto()
    VIDEO_COLUMNS = auto()
    DEFAULT_VIDEO_DURATION = auto()
    SIZES_INCLUDE_HEADERS = auto()
    SIZES_ESTIMATED = auto()
    DOWNLOADS_ABORTED = auto()
    KEY_VALUE_OPERATIONS = auto()
    RULE_UNUSED = auto()
    LOGGED_HIT_RATIO = auto()
    LOGGED_HIT_GAP = auto()  # Its source is the URL pattern.
    TIMES_SPREAD = auto()
    IDS_UNLISTED = auto()  # The user or item table lacks some of the trace's ids.
    SYNTHETIC_TIMES = auto()
    SYNTHETIC_CELLS = auto()
    TRACE_TRUNCATED = auto()
    TRACE_SCALED = auto()
    REACTIVE_HIT_RATIO_BOUND = auto()
    CELL_COUNT_UNUSED = auto()

    # Load series and forecasts.
    DUPLICATE_READINGS = auto()
    READINGS_SUMMED = auto()
    READINGS_REVISED = auto()  # Overlapping files differ.
    REPEATED_HOUR_AVERAGED = auto()
    ANNOTATION_ROWS_IGNORED = auto()  # Units, totals and footers.
    INTERVAL_ENDS_ASSUMED = auto()  # Hours from 1 to 24.
    CELLS_NAMED_BY_FILE = auto()
    CELL_IDS_QUALIFIED = auto()
    UTC_ASSUMED = auto()
    NEGATIVE_LOADS = auto()
    LOADS_IMPUTED = auto()
    SERIES_CELLS_TRUNCATED = auto()
    CELLS_NOT_SCORED = auto()
    UNDEFINED_ERROR_RATIO = auto()
    PRETRAINING_DATA_LATER = auto()
    PRETRAINING_DATA_TRUNCATED = auto()
    FORECAST_FALLBACK = auto()  # From a forecaster's `caveats`.
    HORIZON_NOT_SCORED = auto()  # The backtest is shorter than the horizon, or absent.
    ORIGINS_SAMPLED = auto()  # Only some midnights start a forecast.
    CELLS_WITHOUT_FUTURE = auto()
    CELLS_WITHOUT_TREND = auto()
    CELLS_WITHOUT_CAPACITY = auto()

    # Sites, mobility, groups and demand events.
    SITES_COLOCATED = auto()
    SITES_WITHOUT_REQUESTS = auto()
    SYNTHETIC_SITE_POSITIONS = auto()
    CELLS_MATCHED_BY_ORDER = auto()
    CELLS_FROM_MOBILITY = auto()
    GRID_CENTRE_INFERRED = auto()
    POSITIONS_OUT_OF_RANGE = auto()
    TRACKS_ROUND_ROBIN = auto()
    USERS_WITHOUT_TRACK = auto()
    TRACKS_WITHOUT_USER = auto()
    GROUP_SIZES = auto()
    SURGE_RESAMPLED = auto()
    RADIO_RATE_UNUSED = auto()
    HANDOVER_RATE = auto()

    # Topology.
    DEFAULT_LINK_ATTRIBUTE = auto()
    NODES_EXCLUDED = auto()
    DEFAULT_ORIGIN_NODE = auto()
    DEFAULT_CELL_ATTACHMENT = auto()
    CELLS_WITHOUT_NEIGHBOURS = auto()
    NEIGHBOURS_TRUNCATED = auto()

    # Runs.
    BUDGET_EXCEEDED = auto()
    FEDERATED_DEADLINE_MISSED = auto()
    FEDERATED_UPLOADS_DROPPED = auto()
    MANY_DELAYED_HITS = auto()
    NO_SCORED_PERIOD = auto()  # The prediction metrics are empty.
    COLD_START = auto()
    FIT_NOT_CALLED = auto()
    FIT_AFTER_WARMUP = auto()
    LINK_SATURATED = auto()

    # Costs.
    COST_SPAN_SHORT = auto()  # The measured span is shorter than a daily cycle.
    COSTS_FROM_UNLIMITED_LINKS = auto()

    # Benchmarks.
    DATASET_MISSING = auto()  # Its source is the data set's name.
    DATASET_MODIFIED = auto()
    CACHE_UNWRITABLE = auto()

    # Results.
    IDLE_PERIODS_OMITTED = auto()
    CELL_GROUPS_NOT_SIZED = auto()
    INPUT_CHANGED = auto()
    TUNING_SPANS = auto()
    TUNING_TARGETS_UNMET = auto()
    SAVED_NOTE = auto()  # Loaded from saved results, which store only the message.


class Diagnostic(NamedTuple):
    """A non-fatal condition. The `notes` of a result are the messages of its `diagnostics`.

    Attributes:
        code: The condition, for programs to branch on.
        message: The text that is shown to the user.
        source: The file, column, scenario key, policies or forecaster concerned, or "".
    """

    code: DiagnosticCode
    message: str
    source: str = ""

    @property
    def is_data_loss(self) -> bool:
        """Whether input data was discarded. The Python API also issues these as warnings."""
        return self.code in (DiagnosticCode.ROWS_SKIPPED, DiagnosticCode.VALUES_SKIPPED)
