"""`best_set` against a direct implementation of the greedy knapsack rule."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import edgesim


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), max_size=300),
    st.integers(0, 200),
    st.booleans(),
)
def test_best_set_is_greedy_by_value_per_weight(pairs, capacity, has_equal_weights):
    values = np.array([value for value, _ in pairs], float)
    weights = np.array([3 if has_equal_weights else weight for _, weight in pairs], int)
    densities = values / np.maximum(weights, 1)
    expected, free_capacity = [], capacity
    for index in sorted(range(len(pairs)), key=lambda index: -densities[index]):
        if capacity and values[index] and weights[index] <= free_capacity:
            expected.append(index)
            free_capacity -= weights[index]
    actual = edgesim.best_set(values, 3 if has_equal_weights else weights, capacity)
    assert actual.tolist() == expected
