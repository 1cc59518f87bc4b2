"""The thread pools of the numerical libraries in this process."""

import functools
import sys

import threadpoolctl


@functools.lru_cache(1)
def _scan_libraries(_module_count: int) -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()


def find_thread_pools() -> threadpoolctl.ThreadpoolController:
    """Scan the loaded libraries. The scan is slow, so it is repeated only after an import."""
    return _scan_libraries(len(sys.modules))
