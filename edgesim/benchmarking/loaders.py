"""Converts each public data set from its published layout to workload keys, without its leaks.

Each loader takes the data set's files by name and the protocol's duration, and reads only the
columns that are known at the time of a request.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.units import DAY, SECOND
from edgesim.config.schema import MovieLensConfig
from edgesim.readers.tables.files import InputFile, wrap_read_errors
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.movielens import MovieLensDirectory
from edgesim.readers.traces.timeline import spread_within_seconds

type DatasetFiles = Mapping[str, Path]
type WorkloadKeys = dict[str, Any]

MOVIELENS_FILES = ("u.data", "u.item", "u.user")
IQIYI_FILES = tuple(f"{location}.csv" for location in "ABCDEFG")
# A file has the sessions that start in one hour, so later files have no click of the first 2 d.
GLOBO_CLICK_FILES = tuple(f"clicks_hour_{hour:03}.csv" for hour in range(49))
GLOBO_ARTICLE_FILE = "articles_metadata.csv"
KUAIRAND_FILES = (
    "log_standard_4_08_to_4_21_pure.csv",
    "video_features_basic_pure.csv",
    "user_features_pure.csv",
)
NASA_FILE = "NASA_access_log_Jul95"
TWITTER_FILE = "twitter_cluster52_10m.csv"

_MILLISECOND = SECOND // 1000


def _read_batches(
    path: Path, integer_columns: Mapping[str, str], text_columns: Mapping[str, str] = {}
) -> Iterator[pd.DataFrame]:
    """Yield the given columns of a CSV file. Each mapping is from the new name to the file's."""
    types = dict.fromkeys(integer_columns.values(), pa.int64())
    types |= dict.fromkeys(text_columns.values(), pa.string())
    options = pyarrow.csv.ConvertOptions(
        column_types=types, include_columns=list(types), null_values=[]
    )
    with wrap_read_errors(path), InputFile(path).open_bytes() as stream:
        for batch in pyarrow.csv.open_csv(stream.decompressed, convert_options=options):
            stream.record_bytes_read(batch.nbytes)
            yield batch.rename_columns([*integer_columns, *text_columns]).to_pandas()


def _concatenate_batches(batches: Iterable[pd.DataFrame], source: Path) -> pd.DataFrame:
    if not (frames := [frame for frame in batches if len(frame)]):
        raise InputError(f"{source} has no rows.", ErrorCode.INSUFFICIENT_DATA)
    return pd.concat(frames, ignore_index=True)


def _read_columns(
    path: Path, integer_columns: Mapping[str, str], text_columns: Mapping[str, str] = {}
) -> pd.DataFrame:
    return _concatenate_batches(_read_batches(path, integer_columns, text_columns), path)


def _label_categories(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Prefix the numeric codes in `columns`, so that they are read as categories, not amounts."""
    return table.assign(
        **{
            name: table[name].str.replace(r"(\d+)(\.0)?", rf"{name}_\1", regex=True)
            for name in columns
        }
    )


def _renumber_ids(
    requests: pd.DataFrame, table: pd.DataFrame | None, column: str
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Replace the ids in `column` by their rank in the order in which they become known.

    Rows of `table` that have neither a request nor a `release` are dropped.
    """
    appearances = requests[[column, "time"]]
    if table is not None and "release" in table:
        releases = table[[column, "release"]].dropna().rename(columns={"release": "time"})
        appearances = pd.concat([appearances, releases]).sort_values("time", kind="stable")
    ids = pd.Index(appearances[column].unique())
    if table is not None:
        table = table.assign(**{column: ids.get_indexer(pd.Index(table[column]))})
        table = table[table[column] >= 0].sort_values(column, ignore_index=True)
    return requests.assign(**{column: ids.get_indexer(pd.Index(requests[column]))}), table


def _build_trace_keys(
    requests: pd.DataFrame,
    duration_ns: int,
    items: pd.DataFrame | None = None,
    users: pd.DataFrame | None = None,
) -> WorkloadKeys:
    """Return the keys for the first `duration_ns` of `requests`, whose `time` is in nanoseconds.

    Ids are renumbered, because published ones can be ordered by future popularity.
    """
    end_ns = requests["time"].min() + duration_ns
    requests = requests[requests["time"] < end_ns].sort_values(
        "time", kind="stable", ignore_index=True
    )
    requests, items = _renumber_ids(requests, items, "item")
    if "user" in requests:
        requests, users = _renumber_ids(requests, users, "user")
    return {"path": requests, "items": items, "users": users, "time_format": "ns", "size": "1 MB"}


def _convert_table(table: InputTable | None) -> pd.DataFrame:
    assert table is not None
    return pa.table(table.columns).to_pandas()  # type: ignore[no-any-return]


def load_movielens(files: DatasetFiles, duration_ns: int) -> WorkloadKeys:
    """Its ids follow the shuffled ratings of all seven months, so popular films have low ids."""
    path = files["u.data"]
    directory = MovieLensDirectory(MovieLensConfig.model_construct(path=path))
    ratings = _convert_table(directory.read_table("ratings"))
    try:
        ratings["time"] = ratings["time"].astype(np.int64) * SECOND
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.", ErrorCode.UNREADABLE_FILE) from None
    movies, users = directory.read_movie_tables()[0], directory.read_user_table()
    return _build_trace_keys(ratings, duration_ns, _convert_table(movies), _convert_table(users))


def load_iqiyi(files: DatasetFiles, duration_ns: int) -> WorkloadKeys:
    """Each file is a cell. Its ids are ranks by popularity over all 14 days."""
    requests = pd.concat(
        _read_columns(files[name], {"time": "timestamp", "item": "content_id"}).assign(cell=name[0])
        for name in IQIYI_FILES
    )
    return _build_trace_keys(requests.assign(time=requests["time"] * SECOND), duration_ns)


def load_globo(files: DatasetFiles, duration_ns: int) -> WorkloadKeys:
    """Each region is a cell. `session_size` counts future clicks, and is not read.

    The catalogue also lists articles without clicks, so recent ones are known from their release.
    The creation time is not a feature, because it can be later than an article's first click.
    """
    click_columns = {
        "time": "click_timestamp",
        "user": "user_id",
        "item": "click_article_id",
        "cell": "click_region",
    }
    paths = [path for name, path in sorted(files.items()) if name != GLOBO_ARTICLE_FILE]
    batches = (
        batch
        for path in paths
        if path.stat().st_size
        for batch in _read_batches(path, click_columns, {"device": "click_deviceGroup"})
    )
    clicks = _concatenate_batches(batches, paths[0].parent)
    clicks["time"] *= _MILLISECOND
    articles = _read_columns(
        files[GLOBO_ARTICLE_FILE],
        {"item": "article_id", "release": "created_at_ts", "word_count": "words_count"},
        {"category": "category_id"},
    )
    releases_ns = articles["release"] * _MILLISECOND
    is_recent = (releases_ns - clicks["time"].min()).between(-DAY, duration_ns)
    articles["release"] = releases_ns.astype("Int64").where(is_recent)
    return _build_trace_keys(
        _label_categories(clicks, ["device"]),
        duration_ns,
        _label_categories(articles, ["category"]),
    )


def load_kuairand(files: DatasetFiles, duration_ns: int) -> WorkloadKeys:
    """The videos' statistics and the users' activity and follower counts cover later days.

    They are not read. The catalogue lists only requested videos, so none has a release.
    """
    log_path, video_path, user_path = (files[name] for name in KUAIRAND_FILES)
    requests = _read_columns(log_path, {"time": "time_ms", "user": "user_id", "item": "video_id"})
    requests["time"] *= _MILLISECOND
    video_columns = ("video_type", "upload_type", "video_duration", "music_type", "tag")
    videos = _read_columns(
        video_path,
        {"item": "video_id"},
        {"author": "author_id"} | {name: name for name in video_columns},
    )
    videos["tag"] = videos["tag"].str.replace(",", "|")
    encrypted_columns = [f"onehot_feat{index}" for index in range(18)]
    users = _read_columns(
        user_path,
        {"user": "user_id"},
        {name: name for name in ("register_days", *encrypted_columns)},
    )
    return _build_trace_keys(
        requests,
        duration_ns,
        _label_categories(videos, ["author", "music_type", "tag"]),
        _label_categories(users, encrypted_columns),
    )


def load_nasa(files: DatasetFiles, duration_ns: int) -> WorkloadKeys:
    """It is an access log, whose ids are URLs and host names."""
    return {"path": files[NASA_FILE], "until": f"{duration_ns} ns"}


def load_twitter(files: DatasetFiles, duration_ns: int) -> WorkloadKeys:
    """The fourth column, the next access, is not read. The file is in time order."""
    path = files[TWITTER_FILE]
    batches = _read_batches(path, {"time": "# time", "size": " size"}, {"item": " object"})
    requests = _concatenate_batches(  # Its clock starts at 0.
        itertools.takewhile(lambda batch: batch["time"].min() * SECOND < duration_ns, batches), path
    )
    # The clock has whole seconds, and simultaneous requests would wait for each other's fetches.
    requests["time"] = spread_within_seconds(requests["time"].to_numpy() * SECOND)
    return _build_trace_keys(requests, duration_ns)
