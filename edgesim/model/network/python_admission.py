"""Dispatches the kernel's callbacks to admission policies."""

import numpy as np

from edgesim.common.errors import PluginError, quote_value
from edgesim.common.units import SECOND
from edgesim.kernel import admission
from edgesim.kernel.admission import ADMITTED, DECIDES, DECLINED, IS_HIT, IS_WRITE, OBSERVES
from edgesim.kernel.links import NO_USER
from edgesim.kernel.policies.callback import get_clock
from edgesim.kernel.store import Store
from edgesim.model.network.callback_errors import CallbackErrors
from edgesim.model.network.python_eviction import get_item_views
from edgesim.plugins.api.admission import AdmissionPolicy, Request
from edgesim.plugins.loader import PluginSpec


class PythonAdmission:
    """Owns the admission callback of `store`.

    Attributes:
        policies: The policy and its spec, by cache index.
    """

    def __init__(self, store: Store, errors: CallbackErrors) -> None:
        self._store = store
        self.policies: dict[int, tuple[AdmissionPolicy, PluginSpec]] = {}
        # The callback must not refer to `self`, or a reference cycle would delay freeing the run.
        policies, clock_ns = self.policies, get_clock(store)
        keys, sizes = get_item_views(store)

        def handle_callback(flags: int, cache_index: int, item: int, user: int, cell: int) -> int:
            method_name = "observe"
            try:
                policy = policies[cache_index][0]
                policy.now = time_s = clock_ns[0] / SECOND
                request = Request(
                    keys[item],
                    sizes[item],
                    time_s,
                    None if user == NO_USER else user,
                    cell,
                    bool(flags & IS_HIT),
                    bool(flags & IS_WRITE),
                )
                if flags & OBSERVES:
                    policy.observe(request)
                method_name = "admit"
                return _encode_decision(policy.admit(request)) if flags & DECIDES else ADMITTED
            except BaseException as error:
                errors.record_error(error, policies[cache_index][1], method_name)
                return 0

        self._callback = admission.register_callback(store, handle_callback)

    def register_policy(
        self, cache_index: int, policy: AdmissionPolicy, plugin_spec: PluginSpec
    ) -> None:
        self.policies[cache_index] = policy, plugin_spec
        observes = getattr(policy.observe, "__func__", None) is not AdmissionPolicy.observe
        admission.enable_admission(self._store, cache_index, observes_requests=observes)


def _encode_decision(decision: object) -> int:
    """Reject other values than Booleans: a missing `return` would silently disable the cache."""
    if not isinstance(decision, int | np.bool_) or decision not in (0, 1):
        raise PluginError(f"returned {quote_value(decision)}, which is not True or False")
    return ADMITTED if decision else DECLINED
