"""Searches a user's own chats. Their first such search is what has their chats indexed."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from uuid import UUID

from prometheus_client import Counter
from sqlalchemy import Select, case, exists, func, literal, select, tuple_, update

from indexer.files.chat_chunks import question_and_passage
from indexer.search.framing import subject_of
from indexer.search.searcher import Corpus, Passage, Searcher, scaled
from indexer.store.interface import Scope, label
from shared.chat_search import IS_SEARCHABLE, chats_with_tasks, queue_chats
from shared.db.engine import Database
from shared.db.note_tables import note_chunks, note_tasks
from shared.db.owner_tables import users
from shared.db.tables import chat_messages, chats
from shared.notes.access import chats_audience
from shared.notes.search import ChatHit, Found, Search

SEARCHES = Counter("anabranch_chat_searches", "Searches of chats.", ["mode"])

# A search waits so long for the keywords of so many chats that are not indexed yet.
_WAIT_SECONDS = 6
_AWAITED_CHATS = 30
_MOST_MESSAGES_SCANNED = 20_000
_MOST_WORDS_SCANNED = 6
_FRONT_OF_THE_QUEUE = datetime(2000, 1, 1, tzinfo=UTC)
# With more chunks than this still to embed, the few that have vectors would crowd out better matches.
_MOST_WITHOUT_VECTORS = 100
# One long chat may hold many of the best passages, so more are ranked than for notes.
_LEAST_PASSAGES = 60
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]+")

_task, _message = note_tasks.c, chat_messages.c
# With a plain `=`, the planner may scan the index of all chats' chunks for each hit. It takes that index for
# empty until the table is next analysed.
_IS_ITS_MESSAGE = _message.id == func.coalesce(note_chunks.c.message_id, 0)
_SERVED = select(
    *note_chunks.c["id", "text"],
    *_message["role", "created_at"],
    _message.uid.label("message_id"),
    chats.c.uid.label("chat_id"),
    chats.c.title,
).select_from(note_chunks.join(chat_messages, _IS_ITS_MESSAGE).join(chats))


@dataclass(frozen=True, slots=True)
class ChatSearcher:
    db: Database
    searcher: Searcher
    wake_pipeline: Callable[[], None]

    async def search(self, search: Search) -> Found[ChatHit]:
        search = replace(search, query=subject_of(search.query))
        await self._begin_indexing(search.user_id)
        await self._wait_for_keywords(search)
        if search.mode == "hybrid" and await self._lacks_many_vectors(search.user_id):
            search = replace(search, mode="keywords")
        served = _SERVED.where(chats.c.user_id == search.user_id, IS_SEARCHABLE)
        if search.without_chat:
            served = served.where(chats.c.uid != search.without_chat)
        corpus = Corpus(Scope([label(chats_audience(search.user_id))], None), served, has_paths=False)
        found = await self.searcher.rank(replace(search, limit=max(search.limit, _LEAST_PASSAGES)), corpus)
        SEARCHES.labels(found.mode).inc()
        best = scaled(_ranked_by_chat(found.items)[: search.limit])
        return Found([_hit(passage) for passage in best], found.mode, found.weak)

    async def _begin_indexing(self, user_id: str) -> None:
        first = update(users).where(users.c.user_id == user_id, ~users.c.searches_chats)
        async with self.db.transaction() as conn:
            if (await conn.execute(first.values(searches_chats=True))).rowcount:
                await queue_chats(conn, user_id)

    async def _wait_for_keywords(self, search: Search) -> None:
        """Has those of the waiting chats indexed first that are likeliest to match, and waits for them."""
        deadline = time.monotonic() + _WAIT_SECONDS
        async with self.db.connection() as conn:
            awaited = list(await conn.scalars(chats_with_tasks(search.user_id, "keywords")))
            if len(awaited) > _AWAITED_CHATS:
                awaited = list(await conn.scalars(_likeliest(search)))
        chunks = select(note_chunks.c.id).join(chat_messages).where(_message.chat_id.in_(awaited))
        theirs = (_task.owner == search.user_id) & (
            (_task.kind == "chat") & _task.subject_id.in_(awaited)
            | (_task.kind == "keywords") & _task.subject_id.in_(chunks)
        )
        behind = select(_task.kind, _task.subject_id).where(theirs, _task.claim.is_(None))
        behind = behind.where(_task.due_at > _FRONT_OF_THE_QUEUE).with_for_update(skip_locked=True)
        hurry = update(note_tasks).where(tuple_(_task.kind, _task.subject_id).in_(behind.correlate(None)))
        while awaited and time.monotonic() < deadline:
            async with self.db.connection() as conn:
                await conn.execute(hurry.values(due_at=_FRONT_OF_THE_QUEUE))
                if not await conn.scalar(select(exists().where(theirs))):
                    return
            self.wake_pipeline()
            await asyncio.sleep(0.05)

    async def _lacks_many_vectors(self, user_id: str) -> bool:
        waiting = select(_task.subject_id).join(note_chunks, note_chunks.c.id == _task.subject_id)
        waiting = waiting.where(_task.kind == "vector", _task.owner == user_id, _task.note_id.is_(None))
        # After a change of model, a chunk is found by its former vector.
        waiting = waiting.where(note_chunks.c.model.is_(None)).offset(_MOST_WITHOUT_VECTORS).limit(1)
        async with self.db.connection() as conn:
            return await conn.scalar(waiting) is not None


def _likeliest(search: Search) -> Select[int]:
    """Selects the waiting chats in which one message holds most of the query's longest words."""
    words = sorted(set(_WORD.findall(search.query)), key=len)[-_MOST_WORDS_SCANNED:]
    matches = (
        case((_message.content.icontains(word, autoescape=True), len(word)), else_=0) for word in words
    )
    said = select(_message.id, _message.chat_id, sum(matches, literal(0)).label("match")).where(
        _message.chat_id.in_(chats_with_tasks(search.user_id, "keywords").correlate(None)),
        _message.role.in_(["user", "assistant"]),
    )
    newest = said.order_by(_message.id.desc()).limit(_MOST_MESSAGES_SCANNED).subquery().c
    by_match = func.max(newest.match).desc(), func.max(newest.id).desc()
    return select(newest.chat_id).group_by(newest.chat_id).order_by(*by_match).limit(_AWAITED_CHATS)


def _ranked_by_chat(passages: list[Passage]) -> list[Passage]:
    """Ranks each chat's best passage by all that the chat holds, and its other passages lower.

    A passage counts half as much for each better one in its chat, and only the best of a message is kept.
    """
    by_chat: dict[UUID, dict[UUID, Passage]] = defaultdict(dict)
    for passage in passages:
        by_chat[passage.rows[0].chat_id].setdefault(passage.rows[0].message_id, passage)
    ranked = []
    for found in by_chat.values():
        best, *others = (replace(each, score=each.score / 2**n) for n, each in enumerate(found.values()))
        ranked += [replace(best, score=best.score + sum(each.score for each in others)), *others]
    return sorted(ranked, key=lambda passage: -passage.score)


def _hit(passage: Passage) -> ChatHit:
    row = passage.rows[0]
    question, text = question_and_passage(row.role, row.text)
    return ChatHit(
        row.chat_id, row.message_id, text, row.role, question, row.title, row.created_at, passage.score
    )
