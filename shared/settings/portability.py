"""Settings for share links, and for the jobs that export or import a user's data, or replay turns."""

from pydantic import PositiveFloat, PositiveInt

from shared.settings.base import MIB, HttpUrl, SettingsGroup


class PortabilitySettings(SettingsGroup):
    public_url: HttpUrl | None = None
    """The gateway's public URL, used in share links. Defaults to the request's host, over `http`."""
    shares_for_anyone: bool = True
    """Whether share links may be open to people who are not signed in. False closes existing ones too."""
    user_shares: PositiveInt = 1000
    """Maximum number of share links that one user may have."""

    max_import_bytes: PositiveInt = 2048 * MIB
    """Maximum size of a file uploaded for import."""
    max_import_unpacked_bytes: PositiveInt = 4096 * MIB
    """Maximum total size of the files in an imported ZIP, once unpacked."""
    max_import_chat_bytes: PositiveInt = 64 * MIB
    """Maximum in-memory size of one chat in an imported file. Larger chats are skipped."""
    max_replay_turns: PositiveInt = 1000
    """Maximum number of turns in one replay."""
    replay_concurrency: PositiveInt = 2
    """Number of turns that one replay runs at once."""
    user_live_jobs: PositiveInt = 3
    """Maximum number of unfinished exports, imports and replays per user. A user's jobs run one at a time."""
    user_jobs: PositiveInt = 20
    """Maximum number of exports, imports and replays kept per user, finished or not."""
    worker_jobs: PositiveInt = 3
    """Maximum number of exports, imports and replays that one worker runs at once.

    One organisation may have all of these slots but one, unless there is only one. A free slot goes to the
    waiting organisations in rotation. A user who is in none counts as one.
    """
    job_seconds: PositiveFloat = 2 * 60 * 60
    """Timeout for one attempt at an export, import or replay."""
    job_keep_seconds: PositiveFloat = 24 * 60 * 60
    """How long a finished export, import or replay is kept, along with its file."""
