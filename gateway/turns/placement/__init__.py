"""Works out, with reads only, where in a chat's tree a request's turn goes.

`by_id` serves the clients that know our ids, `by_client_ids` those that name chats and messages themselves,
and `by_history` those that send only the conversation. `accept` checks the placement under the chat's lock.
"""

from shared.errors import TooLarge
from shared.settings.limits import Limits


def check_history_length(message_count: int, limits: Limits) -> None:
    if message_count > (most := limits.max_imported_messages):
        message = f"A chat may start from at most {most:,} messages. Send only the newest."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_IMPORTED_MESSAGES")
