"""Works out when a cron expression is due, in a time zone."""

from datetime import UTC, datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from shared.errors import Invalid

# More than an hour has minutes, so the sample also holds the step from one hour to the next.
_SAMPLED_TIMES = 64
_INTERVAL_SETTING = "ANABRANCH_MIN_SCHEDULE_INTERVAL_SECONDS"


def next_time(cron: str, timezone: str, after: datetime) -> datetime | None:
    """Returns the first due time after `after`, in UTC, or None if there is none in 50 years."""
    times = (time.astimezone(UTC) for time in CronSim(cron, after.astimezone(ZoneInfo(timezone))))
    # During the second pass of a doubled hour, cronsim also gives the times of the first pass.
    return next((time for time in times if time > after), None)


def check_cron(cron: str, now: datetime, min_interval_seconds: float) -> None:
    """Raises `Invalid` for an expression that is malformed, is never due, or is due too often."""
    fields = "minute, hour, day of month, month and day of week, as in `0 9 * * MON-FRI`"
    if len(cron.split()) == 6 and min_interval_seconds >= 60:
        raise Invalid("invalid_cron", f"`cron` has five fields: {fields}.", setting=_INTERVAL_SETTING)
    try:
        # In UTC, so that a change of the clocks does not count as a short interval.
        times = list(islice(CronSim(cron, now.astimezone(UTC)), _SAMPLED_TIMES))
    except CronSimError as error:
        raise Invalid("invalid_cron", f"`cron` is not valid. {error}. Give the {fields}.") from None
    if not times:
        raise Invalid("invalid_cron", "`cron` matches no date. Check its days and months.")
    if any((later - earlier).total_seconds() < min_interval_seconds for earlier, later in pairwise(times)):
        message = f"Runs must be at least {min_interval_seconds:g} seconds apart. Choose a rarer `cron`."
        raise Invalid("schedule_too_frequent", message, setting=_INTERVAL_SETTING)
