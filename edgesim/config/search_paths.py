"""Resolution of the file names and glob patterns in a scenario."""

import glob
import itertools
import os
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from urllib.parse import unquote

from edgesim.common.errors import ErrorCode, InputError

DATA_VARIABLE = "EDGESIM_DATA"
_PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What Hadoop and Spark write beside a data set's files.
_MARKER_FILE = re.compile(r"_SUCCESS|_(common_)?metadata|_(committed|started)_.*|.*\.crc")
# Excel's lock files start with ~$.
_TABLE_NAME = re.compile(
    r"(?!readme|licen[cs]e|~\$).*\.(csv|tsv|txt|jsonl|parquet|xlsx|zip)(\.gz|\.zstd?)?", re.I
)


def list_bundled_scenarios() -> dict[str, Path]:
    directory = Path(str(resources.files("edgesim.scenarios")))
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def _list_candidate_paths(name: str | Path, directories: Sequence[Path]) -> list[Path]:
    data_directory = os.environ.get(DATA_VARIABLE)
    roots = [*directories, Path(data_directory)] if data_directory else directories
    return list(
        dict.fromkeys(Path(os.path.abspath(root / Path(name).expanduser())) for root in roots)
    )


def locate_file(name: str | Path, directories: Sequence[Path]) -> Path:
    """Return the first existing path of `name` in `directories`, and then in the data directory."""
    candidates = _list_candidate_paths(name, directories)
    for path in candidates:
        if os.path.exists(path):
            return path
    raise InputError(
        f"{' or '.join(map(str, candidates))} does not exist. Paths are relative to the scenario's "
        f"directory, or to the data directory that {DATA_VARIABLE} names.",
        ErrorCode.FILE_NOT_FOUND,
    )


def is_glob_pattern(name: str | Path) -> bool:
    return glob.escape(str(name)) != str(name)


def parse_partition_keys(path: Path) -> dict[str, str | None]:
    """Return the keys and values of the directories named `key=value` directly above `path`."""
    names = itertools.takewhile(lambda name: "=" in name[1:], reversed(path.parent.parts))
    pairs = [name.split("=", 1) for name in names][::-1]
    return {unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in pairs}


def list_dataset_files(path: Path) -> list[Path]:
    """Return the files of a directory that is a partitioned data set, and otherwise none."""
    paths = []
    for directory, directory_names, file_names in path.walk():
        directory_names[:] = [name for name in directory_names if name[0] not in "._"]
        for file_path in (directory / name for name in file_names if name[0] not in "._"):
            if file_path.suffix.lower() in _PARQUET_SUFFIXES or (
                not file_path.suffix and parse_partition_keys(file_path)  # As Hive names them.
            ):
                paths.append(file_path)
            elif not file_path.name.lower().startswith("readme"):
                return []
    return sorted(paths)


def list_table_files(path: Path) -> list[Path]:
    """Return the tables in and below the directory `path`, or else `path` itself."""
    if not path.is_dir() or list_dataset_files(path):
        return [path]
    return sorted(
        file_path
        for file_path in path.rglob("*")
        if _TABLE_NAME.fullmatch(file_path.name)
        and file_path.is_file()
        and not any(part[0] in "._" for part in file_path.relative_to(path).parts)
    ) or [path]


def _list_matched_files(path: Path) -> list[Path]:
    if path.is_file():
        return [] if _MARKER_FILE.fullmatch(path.name) else [path]
    return list_dataset_files(path) if "=" in path.name else []


def locate_files(name: Path, directories: Sequence[Path]) -> list[Path]:
    """Return the files that `name` matches. It may be a glob pattern such as logs/*.gz."""
    pattern = name.expanduser()
    for root in _list_candidate_paths(".", directories) if is_glob_pattern(name) else []:
        if os.path.exists(root / pattern):
            break
        matches = glob.glob(str(pattern), root_dir=root, recursive=True)
        paths = (Path(os.path.abspath(root / match)) for match in matches)
        if files := sorted({file for path in paths for file in _list_matched_files(path)}):
            return files
    path = locate_file(name, directories)
    return list_dataset_files(path) or [path]


def infer_recorded_kind(path: Path) -> str:
    """Return the kind of workload of a file or directory that stands for a scenario."""
    return "movielens" if path.is_dir() and not list_dataset_files(path) else "trace"
