"""Properties of the parsers of quantities with units."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesim import InputError
from edgesim.common import units

UNIT_CASES = [
    *(
        (units.parse_distance, unit, factor)
        for unit, factor in {"m": 1, "KM": 1000, "miles": 1609.344}.items()
    ),
    *(
        (units.parse_speed, unit, factor)
        for unit, factor in {"m/s": 1, "km/h": 1 / 3.6, "mph": 0.44704}.items()
    ),
    *((units.parse_frequency, unit, factor) for unit, factor in {"GHz": 1e9, "mhz": 1e6}.items()),
    *(
        (units.parse_bit_rate, unit, factor)
        for unit, factor in {"Mbit/s": 1e6, "MB/s": 8e6, "kbps": 1e3}.items()
    ),
    *(
        (units.parse_size, unit, factor)
        for unit, factor in {"MB": 1e6, "MiB": 2**20, "Mbit": 125_000}.items()
    ),
    *(
        (units.parse_duration, unit, factor)
        for unit, factor in {"min": 60e9, "Hours": 3600e9}.items()
    ),
    (units.parse_request_rate, "/min", 1 / 60),
    (units.parse_power, "dBm", 1),
    (lambda text: 10 ** (units.parse_power(text) / 10), "W", 1000),
]
PARSERS = [
    *dict.fromkeys(parse for parse, _, _ in UNIT_CASES[:-1]),
    units.parse_coordinate,
    units.parse_decibels,
    units.parse_time_of_day,
    units.parse_capacity,
]


@given(
    st.sampled_from(UNIT_CASES),
    st.floats(0.5, 1e5),
    st.sampled_from(["{} {}", " {}{} ", "{:.12e} {}"]),
)
def test_quantity_is_number_times_unit(case, number, template):
    parse, unit, factor = case
    assert parse(template.format(number, unit)) == pytest.approx(number * factor, rel=2e-5)


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [*"019.-+ :_,/%e٣", "99", "m", "km", "dBm", "W", "Hz", "s", "B", "pm", "inf"]
        ),
        max_size=6,
    )
)
def test_arbitrary_text_parses_or_is_quoted_in_error(parts):
    for parse in PARSERS:
        try:
            amount, message = parse(text := "".join(parts)), None
        except InputError as error:
            message = str(error)
        assert repr(text) in message if message else amount == amount


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_bit_rate, "100 Mbps", 1e8),
        (units.parse_bit_rate, "100Mb/s", 1e8),
        (units.parse_bit_rate, "100 MB/s", 8e8),
        (units.parse_bit_rate, "1 MiB/s", 8 * 2**20),
        (units.parse_bit_rate, "1.5 gbps", 1.5e9),
        (units.parse_size, "100 MB", 10**8),
        (units.parse_size, "100 MiB", 100 * 2**20),
        (units.parse_size, "8 Mbit", 10**6),
        (units.parse_size, 1e6, 10**6),
        (units.parse_duration, "1.5 H", 5400 * 10**9),
        (units.parse_duration, "30 days", 30 * 86400 * 10**9),
        (units.parse_duration, "0.1 s", 10**8),
        (units.parse_duration, 0, 0),
        (units.parse_request_rate, "3000/min", 50),
        (units.parse_capacity, "5,000 items", (5000, "items")),
        (units.parse_capacity, "0.5 %", (0.5, "%")),
        (units.parse_capacity, 0, (0, "bytes")),
    ],
)
def test_quantity_parses_to_base_units(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (
            units.parse_bit_rate,
            ["100 Mb", "100 MB", "100 MiB", 100, "100 mb/s", "100 MBPS", "0 bps"],
        ),
        (
            units.parse_size,
            ["100 Mb", "100 mb", "100 Mbps", "-1 MB", "1,5 MB", "1e99 B", True, "1 5 MB"],
        ),
        (units.parse_duration, [60, "1 m", "18:30", "nan s", "101 y", ""]),
        (units.parse_capacity, [100, "1.5 items", "100 Mb", "-5%"]),
        (units.parse_request_rate, [50, "0/s"]),
    ],
)
def test_ambiguous_quantity_is_rejected(parse, texts):
    for text in texts:
        with pytest.raises(InputError):
            parse(text)


@given(st.integers(0, units.MAX_BYTES), st.floats(1e-3, 1e15))
def test_formatted_quantity_round_trips(integer, rate):
    assert units.parse_duration(units.format_duration(integer)) == integer
    assert units.parse_size(units.format_size(integer)) == integer
    assert units.parse_bit_rate(units.format_bit_rate(rate)) == rate
