"""Attributes requests to users, by their activity and their preference for the item's topic."""

import itertools
from functools import cached_property

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel import sampling
from edgesim.kernel.requests import Requests
from edgesim.workloads.synthetic.request_generator import UserBinning


class UserPreferences:
    def __init__(self, topic_weights: Array, activity: Array, home_cells: Array) -> None:
        """`topic_weights` is user × topic. The other arrays have a value for each user."""
        rates = (topic_weights * (activity / topic_weights.sum(axis=1))[:, None]).T
        self._user_shares = rates / rates.sum(axis=1, keepdims=True)  # Topic × user.
        self.home_cells = home_cells

    @cached_property
    def _alias_tables(self) -> list[Array]:
        return [sampling.build_alias_table(shares) for shares in self._user_shares]

    @cached_property
    def _cell_shares(self) -> Array:
        return np.array([np.bincount(self.home_cells, shares) for shares in self._user_shares]).T

    def distribute_means(
        self, item_means: Array, item_topics: Array, binning: UserBinning | None = None
    ) -> Array:
        """Split each item's mean request count among the cells, or the bins of `binning`."""
        if binning:
            shares = np.array(list(map(binning.sum_by_bin, self._user_shares))).T
        else:
            shares = self._cell_shares
        return np.asarray(shares.take(item_topics, axis=1) * item_means)

    def compute_cell_means(self, item_means: Array, item_topics: Array) -> Array:
        """Return the row sums of `distribute_means`, without building that table."""
        topic_means = np.bincount(item_topics, item_means, len(self._user_shares))
        return np.asarray(self._cell_shares @ topic_means)

    def assign_users(
        self, rng: np.random.Generator, times_ns: Array, items: Array, item_topics: Array
    ) -> Requests:
        """Return the requests in time order, each with a sampled user and that user's cell."""
        by_topic = np.argsort(item_topics[items].astype(np.uint8), kind="stable")
        offsets = item_topics[items[by_topic]].searchsorted(np.arange(len(self._alias_tables) + 1))
        users, uniforms = np.empty(len(items), np.uint32), rng.random(len(items))
        for table, (start, stop) in zip(
            self._alias_tables, itertools.pairwise(offsets), strict=True
        ):
            sampling.draw_items(table, uniforms[start:stop], users[start:stop])
        by_time = np.argsort(times_ns[by_topic])
        order, users = by_topic[by_time], users[by_time]
        cells = self.home_cells[users]
        return Requests(times_ns[order], cells, items[order].astype(np.uint32), users)
