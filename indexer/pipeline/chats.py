"""Runs the `chat` tasks, which cut the new messages of chats into chunks and queue their indexing."""

from prometheus_client import Counter
from sqlalchemy import ARRAY, BigInteger, Integer, Text, exists, func, literal, null, select
from sqlalchemy.dialects.postgresql import insert

from indexer.files.chat_chunks import QUESTION_CHARACTERS, Said, chunks_of_messages
from indexer.pipeline.queue import TaskBatch
from indexer.reader import ReaderProcess
from shared.chat_search import IS_SEARCHABLE
from shared.db.engine import Database
from shared.db.note_tables import note_chunks
from shared.db.tables import chat_messages, chats
from shared.jobs import IS_EPHEMERAL_CHAT
from shared.notes.tasks import set_tasks
from shared.settings import Settings

CHUNKS = Counter("anabranch_chat_chunks", "Chunks that were cut from messages, for the search of chats.")

_MESSAGES_AT_ONCE = 64
_STORE_SECONDS = 60

_message, _other = chat_messages.c, chat_messages.alias("other").c
_question = chat_messages.alias("question").c
_QUESTION_ID = select(_other.parent_id).where(_other.session_id == _message.session_id).order_by(_other.id)
_QUESTION = select(func.left(_question.content, QUESTION_CHARACTERS)).where(
    _question.id == _QUESTION_ID.limit(1).correlate(chat_messages).scalar_subquery()
)
_WITHOUT_CHUNKS = (
    select(*_message["id", "role", "content"], _QUESTION.correlate(chat_messages).label("question"))
    .join(chats)
    .where(
        IS_SEARCHABLE, ~IS_EPHEMERAL_CHAT, _message.role.in_(["user", "assistant"]), _message.content != ""
    )
    .where(~exists().where(note_chunks.c.message_id == _message.id))
    .order_by(_message.id)
    .limit(_MESSAGES_AT_ONCE)
)


class ChatChunker:
    def __init__(self, settings: Settings, db: Database) -> None:
        self._db = db
        self._tokens = settings.chunk_tokens
        self._reader = ReaderProcess(settings.note_read_memory_bytes, settings.note_read_seconds)

    async def chunk(self, batch: TaskBatch) -> None:
        page, after = _WITHOUT_CHUNKS.where(chats.c.id.in_(batch.ids), chats.c.user_id == batch.owner), 0
        while True:
            async with self._db.connection(seconds=_STORE_SECONDS) as conn:
                rows = (await conn.execute(page.where(_message.id > after))).all()
            if rows:
                await self._store(batch, [Said._make(row) for row in rows])
            if len(rows) < _MESSAGES_AT_ONCE:
                break
            after = rows[-1].id
        async with self._db.transaction() as conn:
            await batch.finish(conn)

    async def close(self) -> None:
        await self._reader.close()

    async def _store(self, batch: TaskBatch, messages: list[Said]) -> None:
        if not (chunks := await self._reader.call(chunks_of_messages, messages, self._tokens)):
            return
        columns = zip(zip(*chunks, strict=True), (BigInteger, Integer, Text), strict=True)
        arrays = func.unnest(*(literal(list(values), ARRAY(kind)) for values, kind in columns))
        new = arrays.table_valued("message_id", "position", "text").render_derived()
        # With the lock, an erasure or a move of the chat either comes first or finds the chunks.
        own_chats = select(chats.c.id).where(chats.c.id.in_(batch.ids), chats.c.user_id == batch.owner)
        own_chats = own_chats.order_by(chats.c.id).with_for_update(read=True, key_share=True)
        async with self._db.transaction(seconds=_STORE_SECONDS) as conn:
            rows = select(*new.c, literal(0), literal(0)).join(chat_messages, _message.id == new.c.message_id)
            rows = rows.where(_message.chat_id.in_(list(await conn.scalars(own_chats))))
            added = insert(note_chunks).from_select([*new.c.keys(), "edition", "revision"], rows)
            chunk = added.on_conflict_do_nothing().returning(note_chunks.c.id).cte("chunk")
            kind = func.unnest(literal(["keywords", "vector"], ARRAY(Text)))
            await conn.execute(set_tasks(select(kind, chunk.c.id, null(), literal(batch.owner))))
        CHUNKS.inc(len(chunks))
