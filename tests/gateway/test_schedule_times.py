from datetime import UTC, datetime

import pytest

from gateway.schedules.times import check_cron, next_time
from shared.errors import Invalid


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


# In 2027 New York skips 02:00 on 14 March at 07:00 UTC, and repeats 01:00 on 7 November at 06:00 UTC.
@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 9 * * *", "2027-03-13 00:00", ["2027-03-13 14:00", "2027-03-14 13:00"]),
        ("30 2 * * *", "2027-03-14 00:00", ["2027-03-14 07:00", "2027-03-15 06:30"]),
        ("15,45 2 * * *", "2027-03-14 00:00", ["2027-03-14 07:00", "2027-03-15 06:15"]),
        ("30 * * * *", "2027-03-14 06:00", ["2027-03-14 06:30", "2027-03-14 07:30"]),
        ("30 1 * * *", "2027-11-07 00:00", ["2027-11-07 05:30", "2027-11-08 06:30"]),
        ("30 1 * * *", "2027-11-07 06:10", ["2027-11-08 06:30"]),
        ("30 * * * *", "2027-11-07 05:00", ["2027-11-07 05:30", "2027-11-07 06:30", "2027-11-07 07:30"]),
    ],
    ids=[
        "keeps the local time",
        "a skipped time runs when the gap ends",
        "two skipped times run once",
        "hourly through the gap",
        "a doubled time runs once",
        "nor again when asked during the second pass",
        "hourly through both passes",
    ],
)
def test_daylight_saving(cron, after, expected):
    time = utc(after)
    assert [time := next_time(cron, "America/New_York", time) for _ in expected] == list(map(utc, expected))


@pytest.mark.parametrize(
    ("cron", "shortest", "code"),
    [
        ("every day", 60, "invalid_cron"),
        ("61 * * * *", 60, "invalid_cron"),
        ("0 0 30 2 *", 60, "invalid_cron"),
        ("0 0 */31 2 MON#5", 60, "invalid_cron"),
        ("0 0 9 * * *", 60, "invalid_cron"),
        ("* * * * * *", 2, "schedule_too_frequent"),
        ("0,59 9,10 1 1 *", 300, "schedule_too_frequent"),
    ],
)
def test_a_bad_expression_is_refused(cron, shortest, code):
    with pytest.raises(Invalid) as refused:
        check_cron(cron, utc("2027-01-01 09:30"), shortest)
    assert refused.value.code == code
