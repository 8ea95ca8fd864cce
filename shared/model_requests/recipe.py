"""Describes a model request by reference to what is stored, so that no call stores its history again.

A message that was sent as it is stored is named by its id. All else, such as the system prompt, a summary or
the tools' definitions, is a row of `request_texts`, which is stored once and named by its digest.
"""

from typing import Any
from uuid import UUID

from msgspec import Struct, field

from shared.chats.messages import Role
from shared.model_requests.request import Feature
from shared.settings.models import Api

# A piece that begins so is the line of the memory whose id follows. Erasing the memory thus leaves no copy.
MEMORY_PIECE = "memory:"


class Run(Struct, tag="run", array_like=True):
    """A stored message and its nearest ancestors, `count` in all, which were sent unchanged."""

    last: UUID
    count: int


class Shortened(Struct, tag="shortened", array_like=True):
    """A stored tool result of which only the first `length` characters were sent, followed by `ending`."""

    id: UUID
    length: int
    ending: str


class Written(Struct, tag="written", array_like=True):
    """A message of text alone that is not in the chat. A piece is white space, a digest or a memory."""

    role: Role
    pieces: list[str]


class Copied(Struct, tag="copied", array_like=True):
    """Any other message. `columns` is the digest of what `to_columns` makes of it."""

    role: Role
    columns: str
    # The tool call that it answers, if it is a result.
    call_id: str


def memory_ids_in(recipe: "Recipe") -> list[UUID]:
    """Returns the ids of the memories that a request carried, in their order."""
    pieces = (piece for each in recipe.messages if isinstance(each, Written) for piece in each.pieces)
    return [UUID(piece.removeprefix(MEMORY_PIECE)) for piece in pieces if piece.startswith(MEMORY_PIECE)]


Ingredient = Run | Shortened | Written | Copied


class Recipe(Struct, kw_only=True, omit_defaults=True):
    messages: list[Ingredient]
    # The digests of the tools' definitions, and of the model's settings without its credentials.
    tools: str
    model: str
    # The other fields of the `Request`, where they are not the default.
    options: dict[str, Any] = field(default_factory=dict)
    # The API that was used in place of the model's own, and the features that the provider refused.
    api: Api | None = None
    refused: frozenset[Feature] = frozenset()
    # The id that the reply has if it was stored as a message, and its digest if it is a summary.
    reply_id: UUID
    summary: str | None = None
