from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.model.local_time import end_of_period, next_occurrence, parse_time_of_day

BERLIN = "Europe/Berlin"  # in 2027 it skips 02:00 to 03:00 on 28 March, and repeats that hour on 31 October
CHANGES = {
    BERLIN: ["2027-03-28T01:00Z", "2027-10-31T01:00Z"],
    "America/Santiago": ["2027-04-04T03:00Z", "2027-09-05T04:00Z"],  # at midnight
    "Australia/Lord_Howe": ["2027-04-03T15:00Z", "2027-10-02T15:30Z"],  # by half an hour
    "Asia/Tokyo": ["2027-06-01T15:00Z"],
}
at = datetime.fromisoformat


@pytest.mark.parametrize(
    ("start", "end", "zone", "now", "expected"),
    [
        ("22:00", "08:00", "Asia/Tokyo", "2027-01-06T22:00+09:00", "2027-01-07T08:00+09:00"),
        ("22:00", "08:00", "Asia/Tokyo", "2027-01-06T21:59:59+09:00", None),
        ("22:00", "08:00", "Asia/Tokyo", "2027-01-07T08:00+09:00", None),
        ("13:00", "15:00", "UTC", "2027-01-07T14:59Z", "2027-01-07T15:00Z"),
        ("22:00", "08:00", BERLIN, "2027-03-27T23:00+01:00", "2027-03-28T08:00+02:00"),
        ("22:00", "08:00", BERLIN, "2027-10-30T23:00+02:00", "2027-10-31T08:00+01:00"),
        ("22:00", "02:30", BERLIN, "2027-03-27T23:00+01:00", "2027-03-28T03:00+02:00"),
        ("22:00", "02:30", BERLIN, "2027-10-31T02:10+02:00", "2027-10-31T02:30+02:00"),
        ("22:00", "02:30", BERLIN, "2027-10-31T02:10+01:00", "2027-10-31T02:30+01:00"),
    ],
)
def test_quiet_hours_end_by_the_local_clock(start, end, zone, now, expected):
    assert end_of_period(start, end, zone, at(now).astimezone(UTC)) == (expected and at(expected))


@pytest.mark.parametrize(
    ("time", "after", "expected"),
    [
        ("08:00", "2027-03-27T08:00+01:00", "2027-03-28T08:00+02:00"),
        ("08:00", "2027-10-30T09:00+02:00", "2027-10-31T08:00+01:00"),
        ("02:30", "2027-03-27T12:00+01:00", "2027-03-28T03:00+02:00"),
        ("02:30", "2027-10-31T02:40+02:00", "2027-11-01T02:30+01:00"),
    ],
)
def test_a_time_of_day_comes_once_a_day(time, after, expected):
    assert next_occurrence(time, BERLIN, at(after)) == at(expected)


times = st.integers(0, 47).map(lambda half: f"{half // 2:02}:{half % 2 * 30:02}")


@given(
    st.sampled_from([(zone, each) for zone in CHANGES for each in CHANGES[zone]]),
    st.integers(-96, 96),
    times,
    times,
)
def test_a_period_ends_within_a_day_at_a_moment_that_reaches_its_end(change, quarters, start, end):
    zone, now = change[0], at(change[1]) + timedelta(minutes=15 * quarters)
    if start != end and (until := end_of_period(start, end, zone, now)):
        assert now < until <= now + timedelta(hours=25)
        before, after = (each.astimezone(ZoneInfo(zone)) for each in (until - timedelta(minutes=1), until))
        assert f"{after:%H:%M}" == end or before.utcoffset() < after.utcoffset()


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("8:00", "08:00"),
        (" 22.30 ", "22:30"),
        ("22:00:00", "22:00"),
        ("10 PM", "22:00"),
        ("12:05am", "00:05"),
        ("24:00", "00:00"),
    ],
)
def test_a_time_of_day_is_read_as_people_write_it(text, clean):
    assert parse_time_of_day(text) == clean


@pytest.mark.parametrize("text", ["", "8", "25:00", "24:01", "8:60", "13 pm", "22:00+03:00"])
def test_any_other_time_is_refused(text):
    with pytest.raises(ValueError, match="such as 22:00"):
        parse_time_of_day(text)
