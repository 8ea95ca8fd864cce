"""The routes that create, list, read, rename, delete and restore chats."""

from typing import Annotated
from uuid import UUID

from fastapi import Query, Request
from pydantic import StringConstraints
from sqlalchemy import select

from gateway.bodies import JsonObject
from gateway.chats import reading, store
from gateway.chats.access import own_chat
from gateway.chats.instructions import checked_chat_prompt
from gateway.chats.shares import revoke_shares_of
from gateway.deletion import IfDeleted, NotDeleted
from gateway.paging import Cursor, Limit, Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.chat_erasure import chats_at_rest, erase_locked_chats
from shared.chat_search import queue_chats
from shared.chats import MemoryUse, MessageView
from shared.db.tables import chats, turns
from shared.db.user_lock import user_transaction
from shared.errors import Invalid
from shared.memory_budget import budget_for
from shared.turns.abort import abort_chat
from shared.turns.state import IS_LIVE, request_abort

router = api_router("chats")

_LONGEST_CHEAP_PAGE = 100

Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class ChatCreate(JsonObject):
    title: Title | None = None
    system: str | None = None
    agent: str | None = None
    """The agent of its first turn, if that names none."""
    private: bool = False
    """It neither reads nor makes memories, and other chats do not find it."""


class ChatUpdate(JsonObject):
    title: Title


@router.post("/v1/chats", status_code=201)
async def create_chat(
    gateway: CurrentGateway, user: CurrentUser, body: ChatCreate | None = None
) -> store.Chat:
    """Creates an empty chat. `POST /v1/turns` also starts one, so this is needed only to set it up first.

    A title that you give stays. Otherwise the chat is named after its oldest question that is not deleted,
    and has no title until there is one. `system` is added after the operator's or the default prompt. Once
    any agent has a prompt of its own, only an admin may set `system`.
    """
    body = body or ChatCreate()
    system = await checked_chat_prompt(gateway, user, body.system or "")
    agent = (await gateway.catalogues.current(user.org)).agent(body.agent).name if body.agent else None
    screen = gateway.screen_for(user)
    system, title = await screen.text("input", system), await screen.text("input", body.title or "")
    async with gateway.db.transaction() as conn:
        chat = await store.create_chat(conn, user.id, system, agent, private=body.private)
        if title:
            await store.give_title(conn, chat, title)
        return await store.show_chat(conn, chat)


@router.get("/v1/chats")
async def list_chats(
    request: Request,
    gateway: CurrentGateway,
    user: CurrentUser,
    q: Annotated[str | None, Query(max_length=500, description="Words that the chat must all hold.")] = None,
    key: Annotated[str | None, Query(description="The id that a protocol's client gave the chat.")] = None,
    deleted: bool = False,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Page[store.Chat]:
    """Lists your chats, the most recently active first. With `deleted=true`, it lists those in the bin.

    `q` finds the chats whose title or text holds all of its words, in any order and any case. A gateway runs
    one user's chat searches, lists of over 100 chats and usage reports one at a time, and cancels one whose
    client has left. One that has waited for `ANABRANCH_SEARCH_WAIT_SECONDS` gets 429 `search_limit`.
    """
    # Each chat's usage is summed, so a long page costs as much as a report.
    costly = q or limit > _LONGEST_CHEAP_PAGE
    async with gateway.fair_share.connection(request, user.id) if costly else gateway.db.connection() as conn:
        return await store.list_chats(
            conn, user.id, deleted=deleted, search=q, key=key, limit=limit, cursor=cursor
        )


@router.get("/v1/chats/{chat_id}")
async def get_chat(gateway: CurrentGateway, user: CurrentUser, chat_id: UUID) -> store.Chat:
    """Returns a chat, with its usage and the id of its live turn, but without its messages."""
    async with gateway.db.transaction() as conn:
        return await store.show_chat(conn, await own_chat(conn, user.id, chat_id))


@router.patch("/v1/chats/{chat_id}")
async def rename_chat(
    gateway: CurrentGateway, user: CurrentUser, chat_id: UUID, body: ChatUpdate
) -> store.Chat:
    """Gives a chat a title."""
    title = await gateway.screen_for(user, chat_id=chat_id).text("input", body.title)
    async with gateway.db.transaction() as conn:
        chat = await own_chat(conn, user.id, chat_id, lock=True)
        await store.give_title(conn, chat, title)
        return await store.show_chat(conn, chat)


@router.delete("/v1/chats/{chat_id}", status_code=204)
async def delete_chat(
    gateway: CurrentGateway,
    user: CurrentUser,
    chat_id: UUID,
    purge: bool = False,
    if_deleted: IfDeleted = False,
) -> None:
    """Moves a chat to the bin or, with `purge`, erases it now.

    Either way, its live turns are aborted and its shared links are revoked.
    """
    async with gateway.db.transaction() as conn:
        chat = await own_chat(conn, user.id, chat_id, lock=True, in_bin=purge)
        if if_deleted and not chat.deleted:
            raise NotDeleted("chat")
        live = (await conn.scalars(select(turns.c.id).where(turns.c.chat_id == chat.id, IS_LIVE))).all()
        for turn_id in live:
            await request_abort(conn, turn_id)
        await revoke_shares_of(conn, chat)
        if not purge:
            await store.delete_chat(conn, chat)
    if purge:
        async with chats_at_rest(gateway.backends, chats.c.id == chat.id) as (conn, chat_ids):
            # It was not locked since the check above.
            if if_deleted and not (await own_chat(conn, user.id, chat_id, in_bin=True)).deleted:
                raise NotDeleted("chat")
            await erase_locked_chats(conn, chat_ids)
    elif live:
        await abort_chat(gateway.backends, chat.id)


@router.post("/v1/chats/{chat_id}/restore")
async def restore_chat(gateway: CurrentGateway, user: CurrentUser, chat_id: UUID) -> store.Chat:
    """Takes a chat out of the bin. This works for `ANABRANCH_BIN_DAYS` after it was deleted."""
    async with user_transaction(gateway.db, user.id) as conn:
        chat = await own_chat(conn, user.id, chat_id, lock=True, in_bin=True)
        await store.restore_chat(conn, chat, gateway.settings.bin_days)
        await queue_chats(conn, user.id, [chat.id])
        return await store.show_chat(conn, chat)


@router.get("/v1/chats/{chat_id}/messages")
async def list_messages(
    gateway: CurrentGateway,
    user: CurrentUser,
    chat_id: UUID,
    limit: Limit = reading.PAGE_SIZE,
    cursor: Cursor = None,
) -> reading.PathPage:
    """Lists the messages on a chat's active path, without the root.

    The newest page comes first, and each page runs from oldest to newest. Messages that share a `session_id`
    are one question or one answer, and a page runs past `limit` to keep them together. A page also ends at 8
    MiB.

    If an answer is under way, `live_turn_id` names its turn. Read that turn's events from the start, and show
    them in place of the messages that have its `session_id`.
    """
    async with gateway.db.connection() as conn:
        return await reading.active_path(conn, await own_chat(conn, user.id, chat_id), limit, cursor)


@router.get("/v1/chats/{chat_id}/tree")
async def get_tree(
    gateway: CurrentGateway,
    user: CurrentUser,
    chat_id: UUID,
    deleted: bool = False,
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[MessageView]:
    """Lists the messages of every branch, with the root, each parent before its children.

    With `deleted=true`, deleted messages are included.
    """
    async with gateway.db.connection() as conn:
        chat = await own_chat(conn, user.id, chat_id)
        return await reading.whole_tree(conn, chat, deleted=deleted, limit=limit, cursor=cursor)


@router.get("/v1/chats/{chat_id}/deleted-messages")
async def list_deleted_messages(
    gateway: CurrentGateway, user: CurrentUser, chat_id: UUID, limit: Limit = 50, cursor: Cursor = None
) -> Page[MessageView]:
    """Lists the top message of each deletion that can be restored now, oldest message first.

    A deletion that lies below another one is listed once the upper one is restored.
    """
    async with gateway.db.connection() as conn:
        chat = await own_chat(conn, user.id, chat_id)
        return await reading.deleted_messages(
            conn, chat, gateway.settings.bin_days, limit=limit, cursor=cursor
        )


@router.get("/v1/chats/{chat_id}/held-turns")
async def list_held_turns(
    gateway: CurrentGateway, user: CurrentUser, chat_id: UUID
) -> Page[reading.HeldTurn]:
    """Lists all the sends that are queued behind the live turn, the next to start first."""
    async with gateway.db.connection() as conn:
        return Page(await reading.held_turns(conn, await own_chat(conn, user.id, chat_id)))


@router.get("/v1/chats/{chat_id}/memory")
async def get_memory(
    gateway: CurrentGateway, user: CurrentUser, chat_id: UUID, model: str | None = None
) -> MemoryUse:
    """Tells how many tokens of a model's room for history the chat's active path takes.

    Without `model`, it is for the default model. The figure is the one measured at that model's last answer
    on the path, plus one token for every four bytes that follow it.
    """
    models = (await gateway.catalogues.current(user.org)).models
    if (model := model or next(iter(models), "")) not in models:
        raise Invalid("unknown_model", f"There is no such model. Choose from: {', '.join(models)}.")
    budget = budget_for(models[model], gateway.settings.memory_tokens)
    async with gateway.db.connection() as conn:
        return await reading.memory_use(conn, await own_chat(conn, user.id, chat_id), model, budget)
