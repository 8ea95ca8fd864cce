"""The reasons for a pause that come from a schedule's user or from their account."""

from shared.schedule_pauses import Reason

BY_USER = Reason("by_user", "You paused it.")
USER_DISABLED = Reason("user_disabled", "Your account was disabled.")
KEY_REVOKED = Reason("key_revoked", "The API key that made it was revoked or has expired.")
