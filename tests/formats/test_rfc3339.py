from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from hypothesis import given
from hypothesis import strategies as st

from kubejoin.findings import Malformed
from kubejoin.formats.rfc3339 import parse_time

ZONES = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
GOOD = "2030-12-30T13:59:59.5+01:30"


@given(st.datetimes(timezones=ZONES).filter(lambda moment: 1 < moment.year < 9999))
def test_a_time_in_any_zone_is_read_back(moment):
    assert parse_time(moment.isoformat()) == moment


@given(st.integers(0, len(GOOD)), st.integers(0, 2), st.text("0169:-+.,TtZz \n\u0663", max_size=2))
def test_a_time_with_a_typo_is_a_time_or_malformed(place, dropped, added):
    text = GOOD[:place] + added + GOOD[place + dropped :]
    with suppress(Malformed):
        assert parse_time(text).tzinfo is UTC
        assert text.isascii() and text[10] == "T"


def test_the_ends_of_the_calendar_stay_past_and_future():
    assert (
        parse_time("0001-01-01T00:00:00+01:00") < datetime.now(UTC) < parse_time("9999-12-31T23:59:59-01:00")
    )
