"""The public data sets are found in any layout, and are loaded without their leaks."""

import gzip
from compression import zstd
from pathlib import Path

import pytest

import edgesim
from edgesim import DiagnosticCode, ErrorCode, InputError
from edgesim.benchmarking import loaders
from edgesim.benchmarking.datasets import load_datasets

START_S = 1_500_000_000
START_MS, DAY_MS = 1000 * START_S, 86_400_000


def write_rows(path, *rows, separator=","):
    path = Path("data", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = "".join(f"{separator.join(map(str, row))}\n" for row in rows).encode("latin-1")
    compress = {".gz": gzip.compress, ".zst": zstd.compress}.get(path.suffix, bytes)
    path.write_bytes(compress(data))


def load_keys(name):
    [dataset], diagnostics = load_datasets([name], Path("data"))
    assert not diagnostics
    return dataset.workload_keys


def write_iqiyi(directory="iqiyi", ids=(900, 0, 5)):
    for index, name in enumerate(loaders.IQIYI_FILES):
        rows = [(START_S + 10 * step + index, item) for step, item in enumerate(ids)]
        write_rows(f"{directory}/{name}", ("timestamp", "content_id"), *rows)


@pytest.mark.parametrize("directory", [".", "asserts/data/iqiyi_pois", "My Data/1"])
def test_iqiyi_is_found_in_any_directory_and_its_ids_do_not_matter(directory):
    write_rows("other/A.csv", ["unrelated"])
    write_iqiyi(directory)
    Path("data/loop").symlink_to(".")
    requests = load_keys("iqiyi")["path"]
    assert requests["item"].tolist() == [0] * 7 + [1] * 7 + [2] * 7
    assert "".join(requests["cell"]) == "ABCDEFG" * 3
    write_iqiyi(directory, ids=(0, 7, 3))
    assert load_keys("iqiyi")["path"].equals(requests)


def test_movielens_ids_follow_the_first_rating_and_keep_their_features():
    ratings = (5, 1, 3, START_S + 9), (8, 2, 4, START_S)
    write_rows("ml/u.data", *ratings, separator="\t")
    titles = "Late (1990)", "Été (1995)", "Unrated (1997)"
    movies = [(index, title, "", "", "", 0, 1, *[0] * 17) for index, title in enumerate(titles, 1)]
    write_rows("ml/u.item", *movies, separator="|")
    write_rows("ml/u.user", (5, 50, "M", "a", "01"), (8, 80, "F", "b", "02"), separator="|")
    keys = load_keys("ml-100k")
    assert keys["path"][["user", "item"]].to_numpy().tolist() == [[0, 0], [1, 1]]
    assert keys["items"][["item", "title"]].to_numpy().tolist() == [[0, titles[1]], [1, titles[0]]]
    assert keys["users"]["gender"].tolist() == ["F", "M"]


def test_globo_articles_are_known_from_a_recent_release_or_their_first_click():
    header = "user_id session_size click_article_id click_timestamp click_deviceGroup click_region"
    for name in loaders.GLOBO_CLICK_FILES:
        write_rows(f"clicks/clicks/{name}", header.split())
    write_rows("clicks/clicks/clicks_hour_001.csv")
    clicks = [(1, 0), (2, 1000), (1, 7_200_000), (5, 20 * DAY_MS)]
    rows = [(7, 2, item, START_MS + offset_ms, 3, 20) for item, offset_ms in clicks]
    write_rows("clicks/clicks/clicks_hour_000.csv", header.split(), *rows)
    # By word count: old and clicked, clicked before its release, recent, old, and too late.
    offsets_ms = -9 * DAY_MS, DAY_MS, -1000, -9 * DAY_MS, 10 * DAY_MS
    write_rows(
        "articles_metadata.csv",
        ("article_id", "category_id", "created_at_ts", "words_count"),
        *((item, 4, START_MS + offset, item) for item, offset in enumerate(offsets_ms, 1)),
    )
    keys, periods = load_keys("globo"), []
    assert set(keys["path"]) == {"time", "user", "item", "cell", "device"}
    assert len(keys["path"]) == 3

    class Recorder(edgesim.Predictor):
        def observe(self, period):
            periods.append(period)

        def predict(self):
            return periods[-1].totals

    edgesim.run({"workload": keys, "policies": [Recorder], "network": {"cache": "1 items"}})
    catalogue = periods[0].catalogue
    assert list(catalogue.ids) == ["0", "1", "2"]
    assert catalogue.features.to_dict("list") == {
        "word_count": [3, 1, 2],
        "category": ["category_4"] * 3,
    }


def test_kuairand_has_no_statistics_activity_or_unrequested_videos():
    log, videos, users = (f"KuaiRand-Pure/data/{name}" for name in loaders.KUAIRAND_FILES)
    write_rows(log, ("user_id", "video_id", "time_ms", "is_click"), (3, 8, START_MS, 1))
    header = "video_id author_id video_type upload_type video_duration music_type tag"
    rows = [(item, 12, "NORMAL", "Web", "", 9.0, '"39,68"') for item in (7, 8)]
    write_rows(videos, header.split(), *rows)
    encrypted = [f"onehot_feat{index}" for index in range(18)]
    header = "user_id", "user_active_degree", "fans_user_num", "register_days", *encrypted
    write_rows(users, header, (3, "full_active", 5, 700, *[1.0] * 18))
    keys = load_keys("kuairand")
    assert set(keys["path"]) == {"time", "user", "item"}
    assert set(keys["users"]) == {"user", "register_days", *encrypted}
    assert keys["items"][["item", "tag"]].to_numpy().tolist() == [[0, "tag_39|tag_68"]]
    assert "release" not in keys["items"]


@pytest.mark.parametrize("suffix", ["", ".zst"])
def test_twitter_has_no_next_access_and_no_simultaneous_requests(suffix):
    rows = (0, 2**64 - 1, 70, 2), (0, 5, 30, -1), (1, 2**64 - 1, 70, -1), (4000, 6, 1, -1)
    header = "# time", "object", "size", "next_access_vtime"
    write_rows(loaders.TWITTER_FILE + suffix, header, *rows, separator=", ")
    assert load_keys("twitter")["path"].to_dict("list") == {
        "time": [0, 500_000_000, 1_000_000_000],
        "size": [70, 30, 70],
        "item": [0, 1, 0],
    }


@pytest.mark.parametrize("name", ["logs/NASA_access_log_Jul95.gz", "access_log_Jul95"])
def test_nasa_is_found_packed_or_unpacked(name):
    write_rows(name, ["a line"])
    assert load_keys("nasa")["path"] == Path("data", name)


def test_each_missing_or_incomplete_data_set_is_named():
    write_iqiyi()
    Path("data/iqiyi/C.csv").unlink()
    datasets, diagnostics = load_datasets([], Path("data"))
    assert [dataset.name for dataset in datasets] == ["zipf", "shot-noise", "preference"]
    assert {diagnostic.code for diagnostic in diagnostics} == {DiagnosticCode.DATASET_MISSING}
    messages = {diagnostic.source: diagnostic.message for diagnostic in diagnostics}
    assert list(messages) == ["movielens-100k", "iqiyi", "globo", "kuairand", "nasa", "twitter"]
    assert "C.csv" in messages["iqiyi"]
    assert all("https://" in message for message in messages.values())


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        ([("time", "id"), (1, 2)], ErrorCode.UNREADABLE_FILE),
        ([("timestamp", "content_id"), (1, "")], ErrorCode.UNREADABLE_FILE),
        ([("timestamp", "content_id")], ErrorCode.INSUFFICIENT_DATA),
    ],
)
def test_invalid_file_is_named(rows, code):
    write_iqiyi()
    write_rows("iqiyi/C.csv", *rows)
    with pytest.raises(InputError, match=r"C\.csv") as error:
        load_keys("iqiyi")
    assert error.value.code == code
