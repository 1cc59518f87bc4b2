"""Synthetic items and users, whose features explain a given share of their demand."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.config import schema
from edgesim.workloads.entities import EntityTable, FeatureRows
from edgesim.workloads.synthetic.user_preferences import UserPreferences

_TOPIC_WORDS = {
    "sport": "match goal league final coach derby record team",
    "music": "song live album band tour cover remix chorus",
    "news": "vote report crisis summit court debate storm market",
    "comedy": "sketch prank parody joke roast blooper satire standup",
    "games": "level boss quest speedrun console arena loot patch",
    "cooking": "recipe bake grill sauce dinner spice pasta chef",
    "travel": "island road city hike hotel coast flight map",
    "science": "space cell energy proof robot climate atom lab",
    "drama": "secret family trial affair rival letter return heir",
    "fashion": "style outfit runway denim makeup trend vintage look",
    "cars": "engine drive rally review motor garage track tyre",
    "nature": "forest ocean bird wild river reef desert wolf",
}
_COMMON_WORDS = "new best first full big top why how day story part special short real last great"
_TOPIC_WORD_COUNT, _COMMON_WORD_COUNT = 3, 2  # In a description.
_ITEM_TYPES = ["bulletin", "clip", "episode", "feature"]  # By increasing lifetime.
_BITRATE_FACTORS = {"low": 0.5, "standard": 1.0, "high": 2.0}  # By quality.
_USER_CATEGORIES = {
    "gender": ["f", "m"],
    "occupation": ["student", "office", "trade", "care", "retail", "retired"],
    "device": ["phone", "tablet", "laptop"],
}
_ITEMS_PER_CREATOR = 50
_LIFETIME_SIGMA = 0.5
_PREFERENCE_SIGMA = 1.5


class SyntheticItems(NamedTuple):
    table: EntityTable
    topics: Array
    volumes: Array  # Requests over an item's whole life, up to a common factor.
    lifetimes_ns: Array
    bitrates: Array


def _build_table(
    rng: np.random.Generator, known_at_ns: Array, columns: dict[str, Array]
) -> EntityTable:
    rows = np.empty((len(known_at_ns), len(columns)), object)
    for index, values in enumerate(columns.values()):
        rows[:, index] = values
    features = FeatureRows(known_at_ns, np.arange(len(known_at_ns)), rows, tuple(columns))
    # Random ids, so that a saved model never mistakes another replication's entity for a known one.
    return EntityTable(rng.integers(2**62, size=len(known_at_ns)), known_at_ns, features)


def _add_noise(rng: np.random.Generator, signal: Array, explained_share: float) -> Array:
    """Return values of variance 1, of which `signal` (variance 1) explains `explained_share`."""
    noise = rng.standard_normal(signal.shape)
    return np.asarray(explained_share**0.5 * signal + (1 - explained_share) ** 0.5 * noise)


def _generate_descriptions(rng: np.random.Generator, topics: Array) -> Array:
    topic_words = np.array([words.split() for words in _TOPIC_WORDS.values()], object)
    common_words = np.array(_COMMON_WORDS.split(), object)
    common_rows = rng.choice(common_words, (_COMMON_WORD_COUNT, len(topics)))
    word_indices = rng.integers(topic_words.shape[1], size=(_TOPIC_WORD_COUNT, len(topics)))
    rows = [*common_rows, *topic_words[topics, word_indices]]
    return np.array([" ".join(words) for words in zip(*rows, strict=True)], object)


def generate_items(
    rng: np.random.Generator, settings: schema.ShotNoiseConfig, releases_ns: Array
) -> SyntheticItems:
    count, explained_share = len(releases_ns), settings.explained
    genres, second_genres, latent_topics = rng.integers(len(_TOPIC_WORDS), size=(3, count))
    creator_scores = rng.standard_normal(count // _ITEMS_PER_CREATOR + 1)
    creators = rng.integers(len(creator_scores), size=count)
    promotion_scores = rng.standard_normal(count)
    types = rng.integers(len(_ITEM_TYPES), size=count)
    qualities = rng.integers(len(_BITRATE_FACTORS), size=count)
    popularity_signal = (creator_scores[creators] + promotion_scores) / 2**0.5
    popularity_scores = _add_noise(rng, popularity_signal, explained_share)
    type_ranks = np.arange(len(_ITEM_TYPES))
    type_scores = (type_ranks - type_ranks.mean()) / type_ranks.std()
    lifetime_scores = _add_noise(rng, type_scores[types], explained_share)
    names = np.array(list(_TOPIC_WORDS), object)
    has_second_genre = (rng.random(count) < 0.3) & (second_genres != genres)
    creator_names = np.array([f"creator{index}" for index in range(len(creator_scores))], object)
    columns = {
        "genres": np.where(
            has_second_genre, names[genres] + "|" + names[second_genres], names[genres]
        ),
        "type": np.array(_ITEM_TYPES, object)[types],
        "creator": creator_names[creators],
        "followers": np.rint(1e4 * np.exp(1.5 * creator_scores))[creators],
        "promotion": np.round(100 * np.exp(promotion_scores), 1),
        "quality": np.array(list(_BITRATE_FACTORS), object)[qualities],
        "description": _generate_descriptions(rng, genres),
    }
    return SyntheticItems(
        table=_build_table(rng, releases_ns, columns),
        topics=np.where(rng.random(count) < explained_share, genres, latent_topics),
        volumes=np.exp(settings.popularity_spread * popularity_scores),
        lifetimes_ns=settings.lifetime * np.exp(_LIFETIME_SIGMA * lifetime_scores),
        bitrates=settings.bitrate * np.array(list(_BITRATE_FACTORS.values()))[qualities],
    )


def generate_users(
    rng: np.random.Generator,
    settings: schema.ShotNoiseConfig,
    cell_count: int,
    activity: Array | float,
) -> tuple[EntityTable, UserPreferences]:
    """`activity` multiplies each user's sampled activity."""
    count, topic_count = settings.users, len(_TOPIC_WORDS)
    ages = rng.integers(15, 75, size=count)
    columns = {"age": ages.astype(float)}
    topic_scores = np.cos(2 * np.pi * (ages[:, None] / 90 + rng.random(topic_count))) * 2**0.5
    for column, values in _USER_CATEGORIES.items():
        codes = rng.integers(len(values), size=count)
        columns[column] = np.array(values, object)[codes]
        topic_scores += rng.standard_normal((len(values), topic_count))[codes]
    topic_scores = _add_noise(rng, topic_scores / len(columns) ** 0.5, settings.explained)
    topic_weights = np.exp(_PREFERENCE_SIGMA * topic_scores)
    user_activity = rng.lognormal(0, settings.activity_spread, count) * activity
    # Users are sorted by preferred topic and split into equal cells; non-local ones are shuffled.
    home_cells = np.empty(count, np.uint32)
    order = np.argsort(topic_weights.argmax(axis=1), kind="stable")
    home_cells[order] = np.arange(count) * cell_count // count
    is_shuffled = rng.random(count) >= settings.locality
    home_cells[is_shuffled] = rng.permutation(home_cells[is_shuffled])
    table = _build_table(rng, np.zeros(count, np.int64), columns)
    return table, UserPreferences(topic_weights, user_activity, home_cells)
