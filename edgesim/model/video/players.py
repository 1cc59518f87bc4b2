"""Configures the kernel's players, and connects a bitrate rule that is written in Python."""

import operator
from functools import cache, partial

import numpy as np

from edgesim.common.errors import PluginError, quote_value
from edgesim.common.units import SECOND
from edgesim.kernel.engine import Engine
from edgesim.kernel.policies.callback import get_clock
from edgesim.kernel.segment_keys import encode_key
from edgesim.kernel.store import Store
from edgesim.kernel.video import state
from edgesim.kernel.video.pool import PlayerPool, PlayerSpec
from edgesim.model.network.callback_errors import CallbackErrors
from edgesim.model.policy_config import PolicyConfig
from edgesim.plugins.api.base import Context
from edgesim.plugins.api.bitrate_rule import BitrateRule, PlayerState
from edgesim.plugins.loader import PluginSpec
from edgesim.workloads.video.demand import VideoDemand

_KERNEL_RULES = {
    "throughput": state.THROUGHPUT_RULE,
    "bola": state.BOLA_RULE,
    "fixed": state.FIXED_RULE,
}


def build_player_spec(video: VideoDemand, policy: PolicyConfig) -> PlayerSpec:
    config, rule_spec = video.config, policy.rule_spec
    assert rule_spec
    rule = _KERNEL_RULES.get(rule_spec.label, state.PYTHON_RULE)
    prefetch_count = policy.prefetch_segments
    return PlayerSpec(
        catalogue=video.catalogue,
        video_count=len(video.nominal_sizes),
        segments=video.segments,
        compute_waypoints=video.create_waypoint_function(),
        buffer_ns=config.buffer,
        timeout_ns=config.stall_timeout,
        retry_ns=config.retry,
        live_segment_count=config.count_live_segments(int(video.catalogue.segment_ns[0])),
        prefetch_count=config.prefetch_segments if prefetch_count is None else prefetch_count,
        rule=rule,
        fixed_quality=int(rule_spec.settings.get("quality", -1)) if rule == state.FIXED_RULE else 0,
    )


def connect_rule(
    engine: Engine, rule_spec: PluginSpec, context: Context, errors: CallbackErrors
) -> None:
    """Make the players of `engine` call `rule_spec`, unless the kernel implements it."""
    if engine.players and rule_spec.label not in _KERNEL_RULES:
        rule = _PythonRule(engine.players, engine.store, rule_spec, context, errors)
        engine.players.register_rule(rule.handle_callback)


class _PythonRule:
    """Dispatches the kernel's callbacks to an instance of `rule_spec` for each playback.

    It does not refer to `players`, since a reference cycle would delay freeing the run.
    """

    def __init__(
        self,
        players: PlayerPool,
        store: Store,
        rule_spec: PluginSpec,
        context: Context,
        errors: CallbackErrors,
    ) -> None:
        self._players, self._pool = players.state.players, players.state.pool
        self._spec, self._clock_ns = players.spec, get_clock(store)
        self._rule_spec, self._context, self._errors = rule_spec, context, errors
        self._create_rule = rule_spec.create_factory()
        self._rules: dict[int, tuple[int, BitrateRule]] = {}  # With its playback, by player.
        ladders = players.spec.catalogue.ladders["bitrate_bps"]
        self._get_ladder = cache(lambda index: tuple(filter(None, ladders[index].tolist())))

    def _compute_sizes(self, first_key: int, quality_count: int, ordinal: int) -> list[int]:
        keys = first_key + encode_key(0, ordinal, np.arange(quality_count), False)
        return list(self._spec.catalogue.compute_sizes(keys).tolist())

    def _describe_player(self, player: dict[str, int]) -> PlayerState:
        spec, catalogue = self._spec, self._spec.catalogue
        video = catalogue.videos[min(player["video"], len(catalogue.videos) - 1)]
        _, ladder, quality_count, is_live = video.item()
        *_, buffer_s, throughput_bps, latency_s = self._pool.item()
        segment_ns, has_sample = catalogue.segment_ns.item(), player["ordinal"] > 0
        live_limit_ns = spec.live_segment_count * segment_ns if is_live else spec.buffer_ns
        first_key = encode_key(player["video"], player["first_index"], 0, is_live)
        return PlayerState(
            time=self._clock_ns[0] / SECOND,
            video=player["video"],
            is_live=is_live,
            bitrates_bps=self._get_ladder(ladder),
            segment=player["ordinal"],
            segment_count=player["segment_count"],
            segment_s=segment_ns / SECOND,
            buffer_s=buffer_s,
            max_buffer_s=min(spec.buffer_ns, live_limit_ns) / SECOND,
            previous_quality=player["previous_quality"] if has_sample else None,
            last_throughput_bps=player["last_throughput_bps"] if has_sample else None,
            throughput_bps=throughput_bps if has_sample else None,
            latency_s=latency_s if has_sample else None,
            _compute_sizes=partial(self._compute_sizes, first_key, quality_count),
        )

    def handle_callback(self, player_index: int) -> int:
        """Return 1 plus the selected quality; or 0 after storing the rule's exception."""
        method_name = "start"
        try:
            values = self._players.item(player_index)
            player = dict(zip(state.PLAYER.names or (), values, strict=True))
            if self._rules.get(player_index, (None,))[0] != player["serial"]:
                rule = self._create_rule()
                rule.context = self._context
                rule.start()
                self._rules[player_index] = player["serial"], rule
            method_name, player_state = "select_quality", self._describe_player(player)
            quality = self._rules[player_index][1].select_quality(player_state)
            return 1 + _validate_quality(quality, len(player_state.bitrates_bps))
        except BaseException as error:
            self._errors.record_error(error, self._rule_spec, method_name)
            return 0


def _validate_quality(quality: int, quality_count: int) -> int:
    is_integer = hasattr(quality, "__index__") and not isinstance(quality, bool)
    if not (is_integer and 0 <= quality < quality_count):
        raise PluginError(
            f"returned {quote_value(quality)}, not an integer from 0 to {quality_count - 1}"
        )
    return operator.index(quality)
