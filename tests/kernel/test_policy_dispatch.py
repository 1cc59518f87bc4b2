"""The policy table, and the dispatch that is generated from it."""

import importlib
import pkgutil
import subprocess
import sys

import numba
import numpy as np
import pytest

from edgesim.common.jit import inline
from edgesim.kernel import eviction, policies
from edgesim.kernel.jit import create_switch
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.policies.table import KERNEL_POLICIES, POLICY_MODULES
from edgesim.plugins.registry import BUILT_IN_POLICIES
from tests.support.reference_policies import REFERENCE_POLICIES

# They depend on hashes or random numbers, so `test_eviction_policies` compares them with theory.
STOCHASTIC_POLICIES = {"random", "wtinylfu"}


@inline
def add_arguments(first, second, entry) -> int:
    return first + second + entry


@inline
def subtract_arguments(first, second, entry) -> int:
    return first - second - entry


@inline
def return_nothing(_first, _second, _entry) -> None:
    pass


@inline
def read_missing_attribute(first, _second, _entry) -> int:
    return first.missing


def test_table_lists_every_policy_module():
    names = [module.name for module in pkgutil.iter_modules(policies.__path__)]
    modules = {name: importlib.import_module(f"{policies.__name__}.{name}") for name in names}
    expected = [name for name, module in modules.items() if hasattr(module, "ALGORITHM")]
    assert sorted(POLICY_MODULES) == sorted(expected)


def test_every_policy_is_registered_and_has_a_reference():
    assert set(KERNEL_POLICIES) <= set(BUILT_IN_POLICIES)
    assert set(KERNEL_POLICIES) == set(REFERENCE_POLICIES) | STOCHASTIC_POLICIES


def test_every_compiled_operation_has_a_dispatch():
    operations = {
        name
        for algorithm in eviction.ALGORITHMS
        for name, value in algorithm._asdict().items()
        if numba.extending.is_jitted(value)
    }
    dispatched = {name for name in EvictionAlgorithm._fields if hasattr(eviction, name)}
    assert operations == dispatched


def test_switch_calls_the_indexed_function_or_returns_the_default():
    functions = [add_arguments, None, subtract_arguments, return_nothing, add_arguments]
    switch = create_switch(functions, np.int64(-1))
    call_switch = numba.njit(lambda index: switch(index, index + 100, index + 10, 1))
    assert [call_switch(index) for index in range(5)] == [111, -1, 89, -1, 119]


def test_switch_with_a_constant_index_compiles_only_that_function():
    switch = create_switch([read_missing_attribute, add_arguments], np.int64(-1))
    assert numba.njit(lambda value: switch(1, value, value, 1))(20) == 41
    with pytest.raises(numba.TypingError):
        numba.njit(lambda index, value: switch(index, value, value, 1))(1, 20)


def test_switch_compiles_a_later_function_when_it_is_first_called():
    switch = create_switch([add_arguments, read_missing_attribute], np.int64(-1))
    call_switch = numba.njit(lambda index, value: switch(index, value, value, 1), nogil=True)
    assert call_switch(0, 20) == 41
    for _ in range(2):
        with pytest.raises(numba.TypingError):
            call_switch(1, 20)


def test_table_imports_without_numba():
    code = "import sys, edgesim.kernel.policies.table; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
