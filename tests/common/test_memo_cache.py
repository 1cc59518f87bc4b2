import itertools

from edgesim.common.memo_cache import MemoCache


def test_result_is_computed_once_per_name_and_dependencies():
    cache = MemoCache(lambda name, dependencies: (name, *dependencies))
    count_call = itertools.count().__next__
    keys = [("a", [1]), ("a", [1]), ("a", [2]), ("b", [1]), ("a", [2])]
    assert [cache.get_or_compute(*key, count_call) for key in keys] == [0, 0, 1, 2, 1]
