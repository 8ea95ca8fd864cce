"""Settings for schedules."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from shared.settings.base import KIB, SettingsGroup


class ScheduleSettings(SettingsGroup):
    user_schedules: Annotated[int, Field(ge=0)] = 50
    """Maximum number of schedules that one user may have. With 0 none can be made."""
    max_schedule_message_bytes: PositiveInt = 32 * KIB
    """Maximum size of a schedule's message."""
    min_schedule_interval_seconds: PositiveFloat = 60
    """Shortest interval of a schedule that is made, changed or resumed. Below 60, `cron` may have seconds."""
    schedule_runs_kept: PositiveInt = 100
    """How many of a schedule's newest runs stay on record."""
    max_schedule_failures: PositiveInt = 5
    """A schedule is paused when this many of its runs have failed in a row."""
    schedule_starts_per_second: PositiveFloat = 200
    """Maximum number of scheduled turns that one gateway starts in a second."""
    schedule_worker_share: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Scheduled turns start only while less than this share of all workers' `worker_turns` is in use."""
