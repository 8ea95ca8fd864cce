"""Limits on requests, turns and users."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from shared.settings.base import KIB, MIB, SettingsGroup


class Limits(SettingsGroup):
    max_message_bytes: PositiveInt = MIB
    """A message, or a chat's system prompt."""
    max_metadata_bytes: PositiveInt = 64 * KIB
    """A turn's metadata, as JSON."""
    max_context_bytes: PositiveInt = 64 * KIB
    """A question's context."""
    max_schema_bytes: PositiveInt = 256 * KIB
    """A turn's `output_schema`, and all its client's `tools`, as JSON."""
    max_body_bytes: PositiveInt = 16 * MIB
    """A JSON body."""
    max_json_depth: Annotated[int, Field(ge=4, le=200)] = 64
    """The nesting of a JSON body."""
    max_json_values: PositiveInt = 500_000
    """The values in a JSON body."""
    max_imported_messages: PositiveInt = 10_000
    """The earlier messages that a dialect's new chat may start from. They go in with its first turn."""
    max_attachments: PositiveInt = 10
    """The attachments of one message."""
    max_attachment_bytes: PositiveInt = 20 * MIB
    """An attachment's file."""
    max_image_pixels: PositiveInt = 64_000_000
    """An attached image once it is decoded. A large JPEG is decoded at a half, a quarter or an eighth."""
    image_memory_bytes: Annotated[int, Field(ge=128 * MIB)] = 160 * MIB
    """The memory of a process that scales an attached image. A gateway runs up to two at once."""
    whole_attachment_tokens: PositiveInt = 8000
    """An attached document that the model is given whole. It reads a longer one by page."""
    unused_attachment_seconds: PositiveFloat = 2 * 24 * 60 * 60
    """How long an attachment is kept if no message has it."""
    max_tool_result_bytes: Annotated[int, Field(ge=64)] = 32 * KIB
    """A tool result given to the model. The rest is cut, with a mark."""
    max_rounds: PositiveInt = 12
    """Rounds in a turn. The last is asked to answer without tools."""
    max_handoffs: Annotated[int, Field(ge=0)] = 4
    """Handoffs in a turn. The agent that has it then is offered no more."""
    unasked_note_changes: Annotated[int, Field(ge=0)] = 5
    """The existing notes that a turn may overwrite or delete unasked. Any further one waits for approval."""
    max_held_turns: PositiveInt = 8
    """The sends that may stand behind a chat's live turn."""
    web_search_seconds: PositiveFloat = 15
    """A web search."""
    tool_seconds: PositiveFloat = 60
    """Any other tool call."""
    model_silence_seconds: PositiveFloat = 180
    """A model's silence, before or between its deltas."""
    model_rest_seconds: PositiveFloat = 30
    """How long a model that is down is passed over for its fallbacks, unless its provider names a time."""
    model_retries: Annotated[int, Field(ge=0)] = 2
    """Repeats of a model call that failed for a passing reason."""
    model_retry_seconds: PositiveFloat = 1
    """The pause before the first repeat, unless the provider names one. It doubles each time."""
    turn_seconds: PositiveFloat = 30 * 60
    """The time that a turn runs, which leaves out its waits."""
    wait_seconds: PositiveFloat = 24 * 60 * 60
    """A turn's wait for an approval, for a client's tool or behind another turn. Then it is aborted."""
    long_poll_seconds: PositiveFloat = 300
    """The most of a request's `wait` that is honoured."""
    queue_seconds: PositiveFloat = 60
    """A turn's wait for its first worker. Then it fails as `overloaded`."""
    user_live_turns: PositiveInt = 16
    """One user's turns that are queued or running."""
    user_turns_per_minute: PositiveInt = 120
    """Turns that one user may start in any minute."""
    user_tokens_per_day: PositiveInt = 5_000_000
    """One user's tokens in a UTC day, of answers, summaries and paid embeddings. Checked before each call."""
    worker_turns: PositiveInt = 1000
    """One worker's live turns."""
