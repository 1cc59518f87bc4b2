"""Validation of plug-ins' settings against their annotations."""

from datetime import timedelta
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field, PositiveFloat

from edgesim.common.errors import ErrorCode
from edgesim.plugins.api.settings import (
    CaseInsensitive,
    PositiveDuration,
    describe_type,
    validate_settings,
)
from tests.support.helpers import expect_input_error

type StepCount = Annotated[int, Field(ge=0, le=12)]
type Sampling = Annotated[Literal["spread", "none"], CaseInsensitive]
type Mixing = Literal["auto"] | Annotated[float, Field(gt=0, le=1)]
type Order = Annotated[list[StepCount], Field(min_length=3, max_length=3)]


class ValidatedPlugin:
    @validate_settings
    def __init__(
        self,
        steps: StepCount = 1,
        rate: PositiveFloat = 0.5,
        sampling: Sampling = "spread",
        mixing: Mixing = "auto",
        order: Order | None = None,
        half_life: PositiveDuration | None = None,
        core: bool = True,
        unannotated=None,
        **others: int,
    ):
        self.arguments = locals() | others


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("steps", np.uint8(12), 12),
        ("rate", 2, 2.0),
        ("rate", np.float32(0.1), 0.1),
        ("sampling", "SPREAD", "spread"),
        ("sampling", None, "none"),
        ("mixing", "auto", "auto"),
        ("mixing", np.int64(1), 1.0),
        ("order", (1, np.int8(0), 2), [1, 0, 2]),
        ("order", np.arange(3), [0, 1, 2]),
        ("half_life", timedelta(hours=1), timedelta(hours=1)),
        ("half_life", None, None),
        ("core", np.False_, False),
        ("unannotated", (1,), (1,)),
        ("other", "text", "text"),
    ],
)
def test_valid_setting_is_converted_to_its_python_type(name, value, expected):
    actual = ValidatedPlugin(**{name: value}).arguments[name]
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("steps", value) for value in (13, -1, 2.0, True, "2", None)),
        *(("rate", value) for value in (0, float("nan"), float("inf"), True)),
        ("sampling", "latest"),
        ("mixing", 2),
        ("order", [1, 2]),
        ("order", [1, 2, 13]),
        ("half_life", "0 s"),
        ("core", 1),
    ],
)
def test_invalid_setting_is_reported_with_its_name_and_value(name, value):
    with expect_input_error(ErrorCode.INVALID_VALUE, key=name, mentions=[name, repr(value)]):
        ValidatedPlugin(**{name: value})


def test_positional_argument_is_validated():
    with expect_input_error(ErrorCode.INVALID_VALUE, key="rate"):
        ValidatedPlugin(1, -1)


def test_error_of_a_custom_validator_keeps_its_code():
    with expect_input_error(ErrorCode.INVALID_UNIT, key="half_life"):
        ValidatedPlugin(half_life="2 MB")


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (StepCount, "an integer >= 0 and <= 12"),
        (Sampling, "one of 'spread', 'none'"),
        (Mixing, "'auto', or a number > 0 and <= 1"),
        (Order, "a list of 3 values, each an integer >= 0 and <= 12"),
        (PositiveDuration | None, "a duration > 0, such as '2 h', or null"),
        (bool, "true or false"),
        (np.ndarray, "a Python object"),
    ],
)
def test_type_description_states_the_allowed_values(annotation, expected):
    assert describe_type(annotation) == expected
