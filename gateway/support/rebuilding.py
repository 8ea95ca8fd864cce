"""Rebuilds a model request from its `Recipe`, with the code that wrote it for its provider."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Attachment, Message, ToolResult
from shared.chats.columns import from_columns
from shared.chats.tree import walk_up
from shared.db.memory_tables import memories
from shared.db.support_tables import request_texts
from shared.db.tables import chat_messages
from shared.memories import Fact
from shared.model_requests import chat, responses
from shared.model_requests.chat_rules import rules_for
from shared.model_requests.recipe import (
    MEMORY_PIECE,
    Copied,
    Ingredient,
    Recipe,
    Run,
    Shortened,
    Written,
    memory_ids_in,
)
from shared.model_requests.request import Request, with_context_as_text
from shared.settings.models import Api, ModelSettings
from shared.text import to_json
from shared.turns.spec import ClientTool

ERASED = "[This was erased.]"


class _ImageReference(Attachment):
    """An image whose id stands in the request in place of its bytes."""

    def base64(self) -> str:
        return f"[attachment {self.id}]"


@dataclass(slots=True)
class Materials:
    """The stored messages and texts that some recipes name."""

    # By id, each message and the id of its parent.
    messages: dict[UUID, tuple[Message, UUID | None]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    def text(self, digest: str, if_erased: Any = ERASED) -> Any:
        return msgspec.json.decode(self.texts[digest]) if digest in self.texts else if_erased

    def lacks_some_of(self, recipe: Recipe) -> bool:
        return not self.texts.keys() >= set(_digests(recipe))


async def read_materials(
    conn: AsyncConnection, recipes: Sequence[Recipe], chat_id: int, org: str | None
) -> Materials:
    """Reads what the recipes of one turn name."""
    materials, text = Materials(), request_texts.c
    digests = {digest for recipe in recipes for digest in _digests(recipe)}
    # A user who was moved does not take their former organisation's prompts along.
    readable = select(text.digest, text.content).where(text.org.is_(None) | (text.org == org))
    materials.texts = {
        row.digest: row.content for row in await conn.execute(readable.where(text.digest.in_(digests)))
    }

    sent = {memory_id for recipe in recipes for memory_id in memory_ids_in(recipe)}
    for row in await conn.execute(select(*memories.c["id", "text"]).where(memories.c.id.in_(sent))):
        materials.texts[f"{MEMORY_PIECE}{row.id}"] = to_json(Fact(*row).line)

    message, parent = chat_messages.c, chat_messages.alias("parent").c
    rows = select(chat_messages, select(parent.uid).where(parent.id == message.parent_id).label("parent_uid"))
    wanted = [each for recipe in recipes for each in recipe.messages]
    runs = [Run(each.id, 1) for each in wanted if isinstance(each, Shortened)]
    # The newest runs hold most of the others.
    for run in reversed([*runs, *(each for each in wanted if isinstance(each, Run))]):
        if len(_stored(run, materials)) < run.count:
            last = select(parent.id).where(parent.uid == run.last, parent.chat_id == chat_id)
            on_path = walk_up(last.scalar_subquery(), max_steps=run.count - 1)
            for row in await conn.execute(rows.where(on_path)):
                stored = from_columns(row._asdict())
                materials.messages[row.uid] = with_context_as_text(stored, stored.context), row.parent_uid
    return materials


def rebuild(recipe: Recipe, materials: Materials) -> tuple[Api, dict[str, Any]]:
    """Returns the API that a request was sent through, and its JSON body."""
    model = ModelSettings.model_validate(materials.text(recipe.model, {}))
    request = Request(
        [message for each in recipe.messages for message in _messages(each, materials)],
        [ClientTool(**tool) for tool in materials.text(recipe.tools, [])],
        **recipe.options,
    )
    for feature in recipe.refused:
        request = request.without(feature)
    match api := recipe.api or model.api or "chat":
        case "chat":
            body = chat.request_body(request, model, rules_for(model))
        case "responses":
            body = responses.request_body(request, model)
        case "anthropic":
            # Imported only when needed, since Anthropic's SDK costs a gateway memory and time to start.
            from shared.model_requests import anthropic

            body = anthropic.request_body(request, model)
    return api, msgspec.json.decode(body)


def _digests(recipe: Recipe) -> Iterator[str]:
    yield from filter(None, (recipe.tools, recipe.model, recipe.summary))
    for each in recipe.messages:
        if isinstance(each, Written):
            yield from (piece for piece in each.pieces if not piece.isspace())
        elif isinstance(each, Copied):
            yield each.columns


def _stored(run: Run, materials: Materials) -> list[Message]:
    """Returns as many of a run's messages as have been read, oldest first."""
    found: list[Message] = []
    next_id: UUID | None = run.last
    while len(found) < run.count and next_id in materials.messages:
        message, next_id = materials.messages[next_id]
        found.append(message)
    return found[::-1]


def _messages(ingredient: Ingredient, materials: Materials) -> list[Message]:
    match ingredient:
        case Run():
            return _stored(ingredient, materials)
        case Shortened(message_id, length, ending):
            return [
                replace(each, parts=[replace(each.result, content=each.text[:length] + ending)])
                for each in _stored(Run(message_id, 1), materials)
                if each.result
            ]
        case Written(role, pieces):
            text = "".join(each if each.isspace() else materials.text(each) for each in pieces)
            return [Message.of(role, text)]
        case Copied(role, digest, call_id):
            if not (columns := materials.text(digest, None)):
                return [
                    Message(role, [ToolResult(ERASED, call_id=call_id)])
                    if call_id
                    else Message.of(role, ERASED)
                ]
            message = from_columns(columns)
            message.parts = [
                _ImageReference(part.id, part.name, part.media_type) if isinstance(part, Attachment) else part
                for part in message.parts
            ]
            return [message]
