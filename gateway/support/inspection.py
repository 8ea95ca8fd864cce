"""The route that shows an admin what each model call of a turn was sent."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

import msgspec
from fastapi import Request
from sqlalchemy import select

from gateway.paging import Cursor, Limit, Page, decode_cursor, page_of
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach
from gateway.support.rebuilding import Materials, read_materials, rebuild
from shared import audit
from shared.chats import Message, ToolCall
from shared.chats.tree import read_session
from shared.db.rows import Row
from shared.db.support_tables import request_recipes
from shared.db.tables import ledger, turns
from shared.errors import NotFound
from shared.model_requests.recipe import Recipe
from shared.settings.models import Api
from shared.turns.support_access import is_open_to

router = api_router("support")

_CALLS = (
    select(ledger, request_recipes.c.recipe)
    .outerjoin(
        request_recipes,
        (request_recipes.c.turn_id == ledger.c.turn_id) & (request_recipes.c.call_id == ledger.c.id),
    )
    .where(ledger.c.purpose.in_(["answer", "summary"]))
    .order_by(ledger.c.created_at)
)


@dataclass(slots=True)
class ModelReply:
    content: str
    reasoning: str | None
    tool_calls: list[ToolCall]


@dataclass(slots=True, kw_only=True)
class ModelRequest:
    at: datetime
    round: int
    purpose: Literal["answer", "summary"]
    status: Literal["started", "done", "failed", "aborted", "lost"]
    model: str
    agent: str | None
    agent_version: int | None
    record: Literal["exact", "partly_erased", "inferred", "missing"] = "missing"
    """`partly_erased` after a purge. `inferred` for a call that was lost with its worker before it was
    recorded, and is shown as the next worker repeated it. `missing` if there is nothing to show.
    """
    api: Api | None = None
    """The API in whose form `messages`, `tools` and `params` are."""
    provider_model: str | None = None
    """The provider's name for the model."""
    messages: list[dict[str, Any]] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    reply: ModelReply | None = None
    """Null if the reply was not kept, as when the call failed and was repeated."""


@router.get("/v1/turns/{turn_id}/requests")
async def list_model_requests(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    turn_id: UUID,
    org: NamedOrg = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[ModelRequest]:
    """Lists a turn's model calls as they were sent, oldest first.

    For an admin, if the turn's user rated it with `share` or the organisation has `support_access`.

    An admin may also inspect their own turns. Any other turn gets 404, as does a deleted one, and the same
    rules bind the operator. Each inspection is in the audit log.

    Summaries and retries are listed too. `messages`, `tools` and `params` are the request's body, in the form
    of its `api`. They include the earlier conversation, the operator's prompt and the model's `extra_body`,
    but never a header or a key. The system prompt is always the first message, and an image is shown as
    `[attachment ID]`. `record` says how faithful the item is:

    - `exact`: as it was sent. If the provider refused a feature, this is the request that was sent again
      without it.
    - `partly_erased`: a note or a message of the chat has been purged since. Text that was not a stored
      message, such as a summary, reads `[This was erased.]`.
    - `inferred`: the worker died during the turn's first call, and this is the request with which the next
      worker repeated it.
    - `missing`: the turn is from a release without inspection, or its first call is still running.
    """
    if not user.admin:
        raise NotFound("turn")
    open_turns = select(*turns.c["chat_id", "session_id", "org"]).where(
        is_open_to(user.id, org_in_reach(user, org))
    )
    start = decode_cursor(cursor, int) + 1 if cursor else 0
    async with gateway.fair_share.connection(request, user.id) as conn:
        if (turn := (await conn.execute(open_turns.where(turns.c.id == turn_id))).first()) is None:
            raise NotFound("turn")
        calls = (await conn.execute(_CALLS.where(ledger.c.turn_id == turn_id))).all()
        page = page_of(list(range(max(start, 0), len(calls))), limit, lambda place: place)
        recipes = [_recipe_of(place, calls) for place in page.items]
        materials = await read_materials(conn, list(filter(None, recipes)), turn.chat_id, turn.org)
        replies = {message.id: message for message, _ in await read_session(conn, turn.session_id)}
        await audit.record(conn, user.id, "turn.inspect", turn_id, org=turn.org)

    def show_all() -> list[ModelRequest]:
        pairs = zip(page.items, recipes, strict=True)
        return [_show(calls[place], recipe, materials, replies) for place, recipe in pairs]

    return Page(await asyncio.to_thread(show_all), page.next_cursor)


def _recipe_of(place: int, calls: Sequence[Row]) -> Recipe | None:
    """Returns a call's recipe. A first call has none until it ends, so a lost one takes its successor's."""
    call = calls[place]
    if call.recipe:
        return msgspec.json.decode(call.recipe, type=Recipe)
    if call.status != "lost" or place + 1 == len(calls):
        return None
    following, recipe = calls[place + 1], _recipe_of(place + 1, calls)
    if not recipe or (following.round, following.purpose, following.model) != (1, "answer", call.model):
        return None
    # What the lost call had written is the prefill of the one that continued it.
    recipe.options.pop("prefill", None)
    return recipe


def _show(
    call: Row, recipe: Recipe | None, materials: Materials, replies: dict[UUID, Message]
) -> ModelRequest:
    copied = ("round", "purpose", "status", "model", "agent", "agent_version")
    shown = ModelRequest(at=call.created_at, **{name: getattr(call, name) for name in copied})
    if recipe is None:
        return shown
    shown.record = (
        "partly_erased" if materials.lacks_some_of(recipe) else "exact" if call.recipe else "inferred"
    )
    shown.api, body = rebuild(recipe, materials)
    # Anthropic's API has a field of its own for the system prompt, and the Responses API says `input`.
    system = [{"role": "system", "content": body.pop("system")}] if "system" in body else []
    shown.messages = system + body.pop("input" if shown.api == "responses" else "messages")
    shown.provider_model, shown.tools = body.pop("model"), body.pop("tools", [])
    shown.params = {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
    if recipe.summary:
        shown.reply = ModelReply(materials.text(recipe.summary), None, [])
    elif call.recipe and (reply := replies.get(recipe.reply_id)) and _has_replied(call):
        shown.reply = ModelReply(reply.text, reply.reasoning or None, reply.calls)
    return shown


def _has_replied(call: Row) -> bool:
    # A call that met a stale connection shares the id of its reply with the call that repeated it.
    return bool(call.status == "done" or call.first_token_ms is not None)
