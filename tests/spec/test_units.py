import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcptune import units
from tcptune.errors import UserError


@pytest.mark.parametrize(
    ("parse", "spellings", "value"),
    [
        (
            units.parse_size_bytes,
            ["4Mi", "4mi", " 4 MiB ", "4096Ki", "4194304", "4194304B"],
            4 << 20,
        ),
        (units.parse_size_bytes, ["256K", "256k", "256kB", "0.256M"], 256_000),
        (
            units.parse_rate_bps,
            ["2.5G", "2.5g", "2.5Gbit/s", "2500 Mbps", "2.5Gb/s", "2.5e9"],
            25 * 10**8,
        ),
        (units.parse_seconds, ["90", "90s", "90 sec", "1.5min", "PT1M30S", "pt90s", "90000ms"], 90),
    ],
)
def test_spellings(parse, spellings, value):
    assert {parse(spelling) for spelling in spellings} == {value}


@pytest.mark.parametrize(
    ("parse", "text", "phrase"),
    [
        (units.parse_rate_bps, "100MB/s", "100 Mbit/s or, in bytes, 800 Mbit/s"),
        (units.parse_rate_bps, "-5M", "not a rate"),
        (units.parse_size_bytes, "4Mbit", "not a size in bytes"),
        (units.parse_size_bytes, "1,5M", "not a size"),
        (units.parse_seconds, "PT1D", "P1D"),
        (units.parse_seconds, "P1M", "PT2M"),
        (units.parse_seconds, "PT", "ISO 8601"),
    ],
)
def test_refusals(parse, text, phrase):
    with pytest.raises(UserError, match=phrase):
        parse(text)


@given(st.text("0123456789.eEkKmMgGiIbBsSpPtT/ -\u212a\u0663", max_size=12))
def test_any_text_gives_a_number_or_a_message(text):
    for parse in (units.parse_size_bytes, units.parse_rate_bps, units.parse_seconds):
        try:
            assert parse(text) >= 0
        except UserError as error:
            assert "like" in str(error)


@given(st.integers(0, 4000), st.sampled_from([1, 1000, 1024, 10**6, 1 << 20, 10**9]))
def test_compact_quantities_are_exact(count, step):
    assert units.parse_size_bytes(units.compact_quantity(count * step)) == count * step


@given(st.integers(0, 86_400_000))
def test_durations_survive_their_iso_form(milliseconds):
    assert units.parse_iso_seconds(units.iso_duration(milliseconds / 1000)) == milliseconds / 1000


@given(st.floats(1000, 1e13))
def test_a_printed_rate_is_right_to_three_digits(bps):
    assert units.parse_rate_bps(units.format_rate(bps)) == pytest.approx(bps, rel=0.0051)
