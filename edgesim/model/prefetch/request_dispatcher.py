"""Dispatches the kernel's calls for each request and each miss to a `RequestPredictor`."""

import time
import weakref
from collections.abc import Callable

import numpy as np

from edgesim.common.errors import PluginError, quote_value
from edgesim.common.units import SECOND
from edgesim.kernel import scorer
from edgesim.kernel.engine import Engine
from edgesim.model.network.callback_errors import CallbackErrors
from edgesim.model.prefetch.compiled_scorer import ScorerBinding
from edgesim.plugins.api.admission import Request
from edgesim.plugins.api.request_predictor import RequestPredictor
from edgesim.plugins.lifecycle import wrap_plugin_errors
from edgesim.plugins.loader import PluginSpec

_MIN_ROW_COUNT = 1024


class RequestDispatcher:
    """Owns the scorer of `engine`."""

    def __init__(
        self, engine: Engine, predictor: RequestPredictor, spec: PluginSpec, errors: CallbackErrors
    ) -> None:
        self._predictor, self._spec, self._errors = predictor, spec, errors
        self._record = engine.store.scorer[0]
        self._items, self._worths = self._record["items"], self._record["worths"]
        self._request_fields = engine.store.scorer[
            ["item", "size", "time_s", "user", "cell", "is_hit"]
        ]
        self._binding = ScorerBinding(engine.store.scorer)
        self._row_counts = _MIN_ROW_COUNT, _MIN_ROW_COUNT  # Of items, and of users.
        self._elapsed_s = 0.0
        self._countdown_callback: weakref.WeakMethod[Callable[[], None]]
        # Weak, because a reference cycle through the callback would delay freeing the run.
        dispatcher = weakref.proxy(self)
        self._callback = scorer.register_handler(
            engine.store, lambda action: dispatcher._handle_action(action)
        )
        with wrap_plugin_errors(spec, "get_compiled_scorer", 0):
            self.refresh_scorer(0, 0)

    def start_countdown(self, request_count: int, callback: Callable[[], None]) -> None:
        """Call the bound method `callback` after `request_count` more requests."""
        self._record["countdown"] = request_count
        self._countdown_callback = weakref.WeakMethod(callback)

    def pop_elapsed_s(self) -> float:
        """Return the time that the predictor has spent in the kernel's calls since the last pop."""
        elapsed_s, self._elapsed_s = self._elapsed_s, 0.0
        return elapsed_s + self._binding.pop_elapsed_ns() / SECOND

    def refresh_scorer(self, item_count: int, user_count: int) -> None:
        """Bind the predictor's compiled scorer, if any, for at least these numbers of rows."""
        self._row_counts = item_limit, user_limit = (
            max(self._row_counts[0], 1 << (item_count - 1).bit_length()),
            max(self._row_counts[1], 1 << (user_count - 1).bit_length()),
        )
        compiled = self._predictor.get_compiled_scorer(item_limit, user_limit)
        if compiled is not None or self._binding.scorer:
            self._binding.bind_scorer(compiled)  # type: ignore[arg-type]
            self._record["item_limit"], self._record["user_limit"] = item_limit, user_limit

    def _handle_action(self, action: int) -> bool:
        method_name = "observe_request" if action == scorer.OBSERVE else "score_items"
        try:
            if action == scorer.EXPIRE_COUNTDOWN:
                self._expire_countdown()
            elif action == scorer.REJECT_SCORES:
                worths = self._worths[: self._record["item_count"]]
                invalid = worths[~np.isfinite(worths) | (worths < 0)]
                raise PluginError(f"returned {invalid[0]}, not a finite number >= 0")
            else:
                start_s = time.perf_counter()
                self._observe_request() if action == scorer.OBSERVE else self._score_items()
                self._elapsed_s += time.perf_counter() - start_s
        except BaseException as error:
            is_attributed = action == scorer.EXPIRE_COUNTDOWN
            self._errors.record_error(error, None if is_attributed else self._spec, method_name)
            return False
        return True

    def _expire_countdown(self) -> None:
        if callback := self._countdown_callback():
            callback()

    def _observe_request(self) -> None:
        request = Request._make((*self._request_fields.item(0), False))
        if not self._binding.scorer:
            self._predictor.observe_request(request)
            return
        self.refresh_scorer(request.item + 1, int(self._record["user"]) + 1)
        self._binding.scorer.observe_request(self._binding.scorer.state, request)

    def _score_items(self) -> None:
        _, _, time_s, _, cell, _ = self._request_fields.item(0)
        items = self._items[: self._record["item_count"]].copy()
        if self._binding.scorer:
            self.refresh_scorer(int(items.max()) + 1, 0)
            _, score_items, state = self._binding.scorer
            score_items(state, cell, items, time_s, worths := np.zeros(len(items)))
        else:
            worths = np.asarray(result := self._predictor.score_items(cell, items, time_s))
            if worths.shape != items.shape or worths.dtype.kind not in "fiub":
                raise PluginError(
                    f"returned {quote_value(result)}, not a number for each of {len(items)} items"
                )
        self._worths[: len(items)] = worths
