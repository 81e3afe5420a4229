import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.inputs.units import parse_bytes, parse_duration, parse_memory_mib


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("600", 600),
        ("10min", 600),
        ("10 Minutes", 600),
        ("1h30m", 5400),
        ("12:00:00", 43200),
        ("1-00:00:30", 86430),
        ("250ms", 0.25),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["10:00", "-5", "nan", "inf", "ten", "5 parsecs", "1,5h", "1 5s", "", "1h 30"]
)
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"duration|minutes or hours"):
        parse_duration(text)


@given(st.integers(0, 999), st.integers(0, 59), st.integers(0, 59))
def test_clock_and_units_agree(hours, minutes, seconds):
    total = hours * 3600 + minutes * 60 + seconds
    assert (
        parse_duration(f"{hours}:{minutes:02}:{seconds:02}")
        == parse_duration(f"{hours}h {minutes}m{seconds}s")
        == total
    )


@pytest.mark.parametrize(
    ("text", "mib"),
    [("40G", 40960), ("40 GiB", 40960), ("40gio", 40960), ("40000Mo", 38147), ("40GB", 38147)],
)
def test_memory(text, mib):
    assert parse_memory_mib(text) == mib


@pytest.mark.parametrize("text", ["40000", "0G", "40,5G", "G", "-1G"])
def test_unclear_memory_is_refused(text):
    with pytest.raises(ValueError, match=text):
        parse_memory_mib(text)


@given(st.integers(0, 9000), st.sampled_from(list(enumerate("kMGT", 1))))
def test_binary_and_decimal_prefixes(count, prefix):
    power, letter = prefix
    assert parse_bytes(f"{count}{letter}iB") == parse_bytes(f"{count}{letter}") == count * 1024**power
    assert parse_bytes(f"{count} {letter}B") == count * 1000**power
