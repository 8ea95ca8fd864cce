"""Sharing a chat, and the jobs that export and import a user's data."""

from pydantic import PositiveFloat, PositiveInt

from shared.settings.base import MIB, HttpUrl, SettingsGroup


class PortabilitySettings(SettingsGroup):
    public_url: HttpUrl | None = None
    """Where browsers reach the gateway, for a share's `url`. Unset: the request's host, over `http`."""
    shares_for_anyone: bool = True
    """Whether a share may be open to people who are not signed in. Turning it off closes those that are."""
    user_shares: PositiveInt = 1000
    """One user's shares."""

    max_import_bytes: PositiveInt = 2048 * MIB
    """A file to import."""
    max_import_unpacked_bytes: PositiveInt = 4096 * MIB
    """All the files in a ZIP to import, once unpacked."""
    max_import_chat_bytes: PositiveInt = 64 * MIB
    """One chat in a file to import, as it is held in memory. A larger one is skipped."""
    user_live_jobs: PositiveInt = 3
    """One user's exports and imports that have not ended. They run one after another."""
    user_jobs: PositiveInt = 20
    """One user's jobs that are kept, ended or not."""
    worker_jobs: PositiveInt = 2
    """The jobs that one worker runs at once, each in a process of its own."""
    job_seconds: PositiveFloat = 2 * 60 * 60
    """One run of a job."""
    job_keep_seconds: PositiveFloat = 24 * 60 * 60
    """How long a job and an export's file are kept after the job has ended."""
