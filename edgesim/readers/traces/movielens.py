"""The files of MovieLens's 100K, 1M, 10M and latest layouts."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import schema
from edgesim.readers.tables.delimited import read_headerless
from edgesim.readers.tables.files import InputFile, wrap_read_errors
from edgesim.readers.tables.reader import read_file_batches
from edgesim.readers.tables.summary import InputSummary
from edgesim.readers.tables.table import ColumnSpec, InputTable, concatenate_tables
from edgesim.readers.traces.timeline import TimeWindow
from edgesim.readers.traces.trace import TraceInput

_RATING_COLUMNS = ("user", "item", "rating", "time")
_MOVIE_COLUMNS = ("item", "title", "genres")
_GENRES_100K = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery"),
    *("Romance", "Sci-Fi", "Thriller", "War", "Western"),
)


class _FileSpec(NamedTuple):
    name: str
    columns: Sequence[str] | ColumnSpec  # Names in order, or a spec for a file with a header.
    separator: str = "::"


_LAYOUTS = [
    {
        "ratings": _FileSpec("u.data", _RATING_COLUMNS, "\t"),
        "movies": _FileSpec(
            "u.item", ("item", "title", "cinema", "video", "link", *_GENRES_100K), "|"
        ),
        "users": _FileSpec("u.user", ("user", "age", "gender", "occupation", "zip"), "|"),
    },
    {
        "ratings": _FileSpec("ratings.dat", _RATING_COLUMNS),
        "movies": _FileSpec("movies.dat", _MOVIE_COLUMNS),
        "users": _FileSpec("users.dat", ("user", "gender", "age", "occupation", "zip")),
        "tags": _FileSpec("tags.dat", ("user", "item", "tags", "as_of")),
    },
    {
        "ratings": _FileSpec("ratings.csv", ColumnSpec(_RATING_COLUMNS)),
        "movies": _FileSpec("movies.csv", ColumnSpec(_MOVIE_COLUMNS)),
        "tags": _FileSpec(
            "tags.csv",
            ColumnSpec(("item", "as_of", "tags"), renamed={"as_of": "timestamp", "tags": "tag"}),
        ),
    },
]


class MovieLensDirectory:
    def __init__(self, settings: schema.MovieLensConfig) -> None:
        path = settings.path
        if not isinstance(path, Path):
            raise InputError(
                "workload.path must be a directory. For a DataFrame, use kind: trace.",
                key="workload.path",
            )
        names = [layout["ratings"].name for layout in _LAYOUTS]
        self._path = path.parent if path.name in names else path
        self._window = TimeWindow(settings.since, settings.until)
        for layout in _LAYOUTS:
            self._files = {
                role: file for role, file in layout.items() if (self._path / file.name).exists()
            }
            if "ratings" in self._files:
                return
        raise InputError(
            f"{path} contains none of {', '.join(names)}. Name a MovieLens directory or a "
            f"directory of Parquet files, or use a pattern such as '{path}/*.log'.",
            ErrorCode.FILE_NOT_FOUND,
            key="workload.path",
        )

    @property
    def paths(self) -> list[Path]:
        return [self._path / file.name for file in self._files.values()]

    def _read_batches(self, role: str) -> Iterator[InputTable]:
        name, columns, separator = self._files[role]
        with wrap_read_errors(self._path / name):
            if isinstance(columns, ColumnSpec):
                yield from read_file_batches(InputFile(self._path / name), columns)
            else:
                # 10M has the layout of 1M, but without users.dat, and in UTF-8.
                is_10m = separator == "::" and "users" not in self._files
                encoding = "utf-8" if is_10m else "latin-1"
                yield from read_headerless(self._path / name, columns, separator, encoding)

    def read_table(self, role: str) -> InputTable | None:
        return concatenate_tables(list(self._read_batches(role))) if role in self._files else None

    def build_trace_input(self) -> TraceInput:
        summary = InputSummary()
        return TraceInput(
            str(self.paths[0]),
            lambda: [summary.record_batches(self._read_batches("ratings"))],
            window=self._window,
            context=["rating"],
            describe=summary.build_diagnostics,
        )

    def read_user_table(self) -> InputTable | None:
        return self.read_table("users")

    def read_movie_tables(self) -> list[InputTable]:
        """Return the movie features, which are the same in every layout, and any tags.

        Release dates are omitted, because they would reveal which movies will be rated.
        """
        if (movies := self.read_table("movies")) is None:
            return []
        columns = movies.columns
        if "genres" not in columns:
            flags = np.column_stack([pc.equal(columns[genre], "1") for genre in _GENRES_100K])
            genres = ["|".join(np.compress(row, _GENRES_100K)) for row in flags]
            columns = columns | {"genres": pa.array(genres, pa.string())}
        year = pc.struct_field(pc.extract_regex(columns["title"], r".*\((?P<year>\d{4})"), "year")
        features = {name: columns[name] for name in _MOVIE_COLUMNS} | {"year": year}
        if (tags := self.read_table("tags")) is not None:
            tag_columns = {name: tags.columns[name] for name in ("item", "as_of", "tags")}
            tags = dataclasses.replace(tags, columns=tag_columns)
        return [dataclasses.replace(movies, columns=features), *([] if tags is None else [tags])]
