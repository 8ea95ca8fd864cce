"""The routes that search notes and chats, and that show and rebuild the index."""

import math
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import Query
from sqlalchemy import case, func, select, update

from gateway.notes.routes import Tag, reader_of
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from gateway.state import Gateway
from shared.chat_search import chats_with_tasks
from shared.db.note_tables import note_owners, notes
from shared.db.owner_columns import in_org
from shared.errors import Invalid, OverLimit
from shared.notes.indexer_client import IndexerClient
from shared.notes.paths import owners_changed_by
from shared.notes.reading import NOT_DELETED, IndexStatus, index_status
from shared.notes.search import MAX_HITS, MAX_QUERY_LENGTH, ChatHit, Found, Hit, Mode, Search
from shared.notes.tasks import reindex, wake_indexer
from shared.notes.writing import lock_owner

router = api_router("notes")

_DAY_SECONDS = 24 * 60 * 60


@router.get("/v1/search")
async def search_notes(
    gateway: CurrentGateway,
    user: CurrentUser,
    q: Annotated[str, Query(min_length=1, max_length=MAX_QUERY_LENGTH)],
    tag: Tag = None,
    limit: Annotated[int, Query(ge=1, le=MAX_HITS)] = 10,
    mode: Annotated[Mode, Query(description="`keywords` or `vectors` for one half alone.")] = "hybrid",
    corpus: Annotated[Literal["notes", "chats"], Query(alias="in")] = "notes",
) -> Found[Hit] | Found[ChatHit]:
    """Returns the chunks that best match the query: of your notes and the shared ones, or of your chats.

    The best 30 chunks by keywords (BM25) and the best 30 by vectors are joined into one ranking. Keywords
    lead a query of a word or two, and one with a name such as `OPS-4117`. Vectors lead a question, unless
    most of its words match. `score` only orders the hits of one search. `weak` says that even the best hit is
    probably about something else. Chunks that differ only in headings and spacing are one hit, whose
    `also_in` names up to ten other notes.

    Keywords cover a chunk's text and its note's path and tags. A word's rarity is counted among the notes
    that you can see. Numbers and names such as `max_retry` match whole.

    - Latin script is matched by English stems, and by those of the language that it seems to be in: Danish,
      Dutch, Finnish, French, German, Hungarian, Italian, Norwegian, Portuguese, Romanian, Spanish, Swedish or
      Turkish. A query of one word may not show its language.
    - Russian, Greek, Arabic and Armenian are matched by their stems.
    - Chinese is matched by characters and pairs of them, Korean by words and syllables, and kana and Thai by
      words from a dictionary.
    """
    search = Search(user.id, q, limit, tag, mode, groups=user.groups, admin=user.admin)
    indexer = IndexerClient(gateway.settings, gateway.http)
    if corpus == "notes":
        return await indexer.search(search)
    if tag:
        raise Invalid("invalid_request", "Chats have no tags. Leave out `tag`.")
    return await indexer.search_chats(search)


@router.get("/v1/index")
async def get_index(gateway: CurrentGateway, user: CurrentUser) -> IndexStatus:
    """Counts the notes that you can search, by indexing status. `pending` also counts your chats.

    A note stays `pending`, and is found by keywords alone, while the embedder is down or a budget holds it
    back. `embedder_error` then says why. An edited note's old chunks are searched until the new ones are
    ready. A note is `failed` if its file cannot be read, if the embedder refuses one of its chunks, or if
    indexing it fails six times outside an outage. Its earlier chunks are still searched.
    """
    waiting_chats = select(func.count()).select_from(
        chats_with_tasks(user.id, "keywords", "vector").subquery()
    )
    async with gateway.db.connection() as conn:
        status = await index_status(conn, reader_of(user))
        status.pending += await conn.scalar(waiting_chats) or 0
    return status


@router.post("/v1/index/rebuild", status_code=202)
async def rebuild_index(
    gateway: CurrentGateway,
    user: CurrentUser,
    everyone: Annotated[bool, Query(alias="all", description="Every user's notes. For admins.")] = False,
    org: NamedOrg = None,
) -> IndexStatus:
    """Indexes your notes from scratch, and for an admin the shared ones too. Search works meanwhile.

    Use it after changing `ANABRANCH_CHUNK_TOKENS`, or to read files again with a longer time limit. A remote
    embedder bills for all the text again.
    """
    batch = select(notes.c.id).where(NOT_DELETED).order_by(notes.c.id).limit(1000)
    if everyone or org is not None:
        require_admin(user, "rebuild everyone's index")
        if org := org_in_reach(user, org):
            batch = batch.where(in_org(notes, org))
    else:
        batch = batch.where(notes.c.owner.in_(owners_changed_by(user.id, admin=user.admin)))
    await _count_rebuild(gateway, user.id)
    note_ids = [0]
    while note_ids:
        async with gateway.db.transaction() as conn:
            later = batch.where(notes.c.id > note_ids[-1])
            note_ids = list(await conn.scalars(later.with_for_update(key_share=True)))
            await reindex(conn, note_ids, rebuild=True)
    await wake_indexer(gateway.backends)
    return await get_index(gateway, user)


async def _count_rebuild(gateway: Gateway, user_id: str) -> None:
    """Counts a rebuild against the user's daily limit, since each pays for all the embeddings again."""
    now, most = datetime.now(UTC), gateway.settings.user_rebuilds_per_day
    earlier_today = case((note_owners.c.rebuild_day == now.date(), note_owners.c.rebuilds), else_=0)
    async with gateway.db.transaction() as conn:
        await lock_owner(conn, user_id)
        counted = await conn.execute(
            update(note_owners)
            .where(note_owners.c.owner == user_id, earlier_today < most)
            .values(rebuild_day=now.date(), rebuilds=earlier_today + 1)
        )
    if not counted.rowcount:
        raise OverLimit(
            "rebuild_limit",
            f"You have used today's {most} rebuilds of the index. Try again after midnight UTC.",
            retry_after=math.ceil(_DAY_SECONDS - now.timestamp() % _DAY_SECONDS),
            setting="ANABRANCH_USER_REBUILDS_PER_DAY",
        )
