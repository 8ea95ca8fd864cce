"""The statements on the way to a turn's first token, in the order in which they run.

They alone are written as SQL and run straight on asyncpg, since SQLAlchemy's work for each would add up to
a fifth of the wait. They share the caller's connection, and so its transaction.
"""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

import asyncpg
import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import ledger
from shared.db.engine import Database, on_asyncpg
from shared.errors import NotFound, Refusal
from shared.limits.accounts import Account
from shared.limits.reading import ACCOUNTS, ACCOUNTS_BEFORE_NEW_TURN, ACCOUNTS_WITH_TURNS, COUNT_NEW_TURN
from shared.messages import Message, Usage
from shared.messages.columns import attachments_column
from shared.text import to_json
from shared.turns.spec import TurnSpec
from shared.turns.state import CLAIM, IS_UNDER_WAY

T = TypeVar("T")

_LOCK_CHAT = """
    SELECT id, uid, title, leaf_id, timezone, agent FROM chats
    WHERE uid = $1 AND user_id = $2 AND deleted_at IS NULL FOR NO KEY UPDATE
"""

# A chat and its root name each other, so they go in together.
_ADD_CHAT = """
    WITH chat AS (
        INSERT INTO chats (uid, user_id, key, title, agent, leaf_id)
        VALUES (gen_random_uuid(), $1, $2, $3, $5, nextval('chat_messages_id_seq'))
        RETURNING id, uid, title, leaf_id, timezone, agent
    ), root AS (
        INSERT INTO chat_messages (id, chat_id, uid, session_id, role, content)
        SELECT leaf_id, id, gen_random_uuid(), gen_random_uuid(), 'system', $4 FROM chat
    )
    SELECT * FROM chat
"""

_LIVE_TURN = f"(SELECT id FROM turns WHERE chat_id = $2 AND {IS_UNDER_WAY}) AS live_turn_id"
_ADMIT = f"WITH {COUNT_NEW_TURN} SELECT ({ACCOUNTS_BEFORE_NEW_TURN}) AS accounts, {_LIVE_TURN}"
_READ_ADMISSION = f"SELECT ({ACCOUNTS_WITH_TURNS}) AS accounts, {_LIVE_TURN}"

# With no question, the turn answers the chat's leaf once more.
_ADD_TURN = """
    WITH question AS (
        INSERT INTO chat_messages (chat_id, parent_id, session_id, role, uid, content, client_id, editor_id,
            attachments, context, metadata)
        SELECT id, leaf_id, gen_random_uuid(), 'user', $8, $9, $10, $11, CAST($13 AS jsonb), $14,
            jsonb_build_object('custom_data', CAST($5 AS jsonb) -> 'custom_data')
        FROM chats WHERE id = $1 AND CAST($8 AS uuid) IS NOT NULL
        RETURNING id
    ), chat AS (
        UPDATE chats SET leaf_id = coalesce((SELECT id FROM question), leaf_id), title = coalesce(title, $12),
            timezone = $5 ->> 'timezone', updated_at = now()
        WHERE id = $1 RETURNING leaf_id
    )
    INSERT INTO turns (chat_id, id, user_id, session_id, spec, idempotency_key, request_hash, question_id,
        credentials)
    SELECT $1, $2, $3, $4, $5, $6, $7, leaf_id, CAST($15 AS jsonb) FROM chat
    RETURNING coalesce($8, (SELECT uid FROM chat_messages WHERE id = question_id)) AS question_uid
"""

_CLAIM = f"""
    WITH claimed AS ({CLAIM})
    SELECT t.id, t.attempt, t.user_id, t.chat_id, t.session_id, t.spec, t.credentials, t.created_at,
        t.abort_requested_at IS NOT NULL AS abort_requested, date_part('epoch', t.time_run) AS seconds_run,
        (SELECT date_part('epoch', now() - status_since) FROM turns WHERE id = t.id) AS queued_seconds,
        (SELECT uid FROM chats WHERE id = t.chat_id) AS chat_uid,
        (SELECT content FROM chat_messages WHERE chat_id = t.chat_id AND parent_id IS NULL) AS system,
        (SELECT uid FROM chat_messages WHERE id = t.question_id) AS question_uid,
        EXISTS (
            SELECT FROM chat_messages WHERE chat_id = t.chat_id AND attachments IS NOT NULL
        ) AS chat_has_attachments,
        1 + (
            SELECT count(*) FROM chat_messages
            WHERE parent_id = t.question_id AND turn_id IS DISTINCT FROM t.id AND deleted_at IS NULL
        ) AS version
    FROM claimed t
"""

# With `id =`, a plan that was cached while the table was small would scan it at every step of a walk.
_MESSAGE_AT = "FROM chat_messages WHERE id <= {} ORDER BY id DESC LIMIT 1"

# A question bears no flag, since its answers share it: it is forgotten with the answer that is on the path.
# The walk ends once it has passed a summary and $6 bytes or, with no summary, $5 bytes. No one message counts
# for more than a part of that, since it would be cut.
# The calls of rolled-back answers come from every branch, since their effects know no branches.
_PATH = f"""
    WITH RECURSIVE path AS (
        SELECT id, parent_id, CAST(NULL AS text) AS summary, false AS forced, false AS summarised,
            false AS forgotten, false AS rolled_back, CAST(0 AS bigint) AS size
        FROM chat_messages WHERE id = (SELECT leaf_id FROM chats WHERE id = $1)
        UNION ALL
        SELECT m.id, m.parent_id, s.content, s.forced_by <> '', path.summarised OR s.content IS NOT NULL,
            m.forgotten, m.rolled_back,
            path.size + CASE WHEN m.forgotten OR m.turn_id = $2 THEN 0 ELSE least(m.size, $5 / 64) END
        FROM path, LATERAL (
            SELECT id, parent_id, role, turn_id, rolled_back,
                16 + octet_length(content) + coalesce(octet_length(context), 0) AS size,
                rolled_back OR (role = 'user' AND path.rolled_back) AS forgotten
            {_MESSAGE_AT.format("path.parent_id")}
        ) m LEFT JOIN LATERAL (
            SELECT content, forced_by FROM summaries
            WHERE message_id = m.id AND budget = $4 AND forced_by IN ('', $3) ORDER BY forced_by DESC LIMIT 1
        ) s ON true
        WHERE (path.size < $5 AND NOT (path.summarised AND path.size > $6)) OR m.role = 'user'
    ), wanted AS (
        SELECT id, summary, forced, false AS rolled_back FROM path WHERE NOT forgotten
        UNION ALL
        SELECT id, NULL, NULL, true FROM chat_messages
        WHERE chat_id = $1 AND id > (SELECT min(id) FROM path) AND rolled_back AND deleted_at IS NULL
    )
    SELECT wanted.*, m.* FROM wanted, LATERAL (
        SELECT uid, role, tool_calls, tool_call_id, sources, provider_state, broken_calls, results_shown,
            context, attachments, CASE WHEN wanted.rolled_back THEN '' ELSE content END AS content,
            CASE WHEN role = 'tool' THEN metadata END AS metadata,
            CASE WHEN $7 THEN reasoning END AS reasoning
        {_MESSAGE_AT.format("wanted.id")}
    ) m
    ORDER BY wanted.id
"""

_OPEN_LEDGER_ROW = f"""
    WITH state AS (
        SELECT abort_requested_at IS NOT NULL AS abort_requested, ({ACCOUNTS}) AS accounts
        FROM turns WHERE id = $2 AND attempt = $3 AND status = 'running'
    ), opened AS (
        INSERT INTO ledger (user_id, turn_id, id, chat_uid, round, purpose, model, prompt_tokens, cost,
            agent, status, estimated)
        SELECT $1, $2, $4, $5, $6, $7, $8, $9, $10, $11, 'started', true
        FROM state WHERE NOT abort_requested
        ON CONFLICT (id) DO NOTHING
    )
    SELECT * FROM state
"""


@dataclass(slots=True)
class ChatRow:
    id: int
    uid: UUID
    title: str | None
    leaf_id: int
    timezone: str = "UTC"
    agent: str | None = None
    deleted: bool = False


@dataclass(slots=True)
class Admission:
    """What a new turn is held against."""

    accounts: list[Account]
    # That of the chat in question.
    live_turn_id: UUID | None


@dataclass(slots=True, kw_only=True)
class NewTurn:
    chat_id: int
    id: UUID
    user_id: str
    session_id: UUID
    spec: TurnSpec
    credentials: dict[str, str] | None
    idempotency_key: bytes | None
    request_hash: bytes | None
    question: Message | None
    editor_id: str | None
    # For a chat that has none yet.
    title: str | None


@dataclass(slots=True)
class Claim:
    """A turn as the worker that has taken it knows it."""

    id: UUID
    attempt: int
    user_id: str
    chat_id: int
    chat_uid: UUID
    session_id: UUID
    spec: TurnSpec
    # The user's tokens for MCP servers, as the `Vault` has sealed them.
    credentials: dict[str, str] | None
    created_at: datetime
    abort_requested: bool
    seconds_run: float
    queued_seconds: float
    # The chat's own prompt.
    system: str
    question_uid: UUID
    chat_has_attachments: bool
    # Which of the question's answers this one is.
    version: int


@dataclass(slots=True)
class CallCheck:
    abort_requested: bool
    accounts: list[Account]


@asynccontextmanager
async def user_transaction(db: Database, user_id: str) -> AsyncIterator[AsyncConnection]:
    """Begins a transaction that holds the user's lock, in one round trip.

    The lock makes the user's limits, idempotency keys and chat keys hold across gateways.
    """
    lock = int.from_bytes(hashlib.sha256(user_id.encode()).digest()[:7])
    settings = "".join(f"SET LOCAL {name} = {value}; " for name, value in db.local_settings.items())
    async with db.connection() as conn:
        await _run(
            conn, f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}SELECT pg_advisory_xact_lock({lock})"
        )
        try:
            yield conn
        except Refusal:
            await _run(conn, "ROLLBACK")
            raise
        except BaseException:
            await conn.invalidate()
            raise
        await _run(conn, "COMMIT")


async def lock_chat(conn: AsyncConnection, user_id: str, uid: UUID) -> ChatRow:
    if not (rows := await _fetch(conn, _LOCK_CHAT, uid, user_id)):
        raise NotFound("chat")
    return _as(ChatRow, rows[0])


async def create_chat(
    conn: AsyncConnection,
    user_id: str,
    *,
    title: str | None = None,
    system: str = "",
    key: str | None = None,
    agent: str | None = None,
) -> ChatRow:
    [row] = await _fetch(conn, _ADD_CHAT, user_id, key, title, system, agent)
    return _as(ChatRow, row)


async def admit(conn: AsyncConnection, user_id: str, chat_id: int) -> Admission:
    """Counts a new turn, and gives the accounts as they were before it. Roll back if it is not accepted."""
    [row] = await _fetch(conn, _ADMIT, user_id, chat_id)
    return _as(Admission, row)


async def read_admission(conn: AsyncConnection, user_id: str, chat_id: int) -> Admission:
    [row] = await _fetch(conn, _READ_ADMISSION, user_id, chat_id)
    return _as(Admission, row)


async def add_turn(conn: AsyncConnection, turn: NewTurn) -> UUID:
    """Adds the question below the chat's leaf, and the queued turn. Gives the question's id."""
    asked = turn.question
    attached = asked and attachments_column(asked)
    [row] = await _fetch(
        conn,
        _ADD_TURN,
        *(turn.chat_id, turn.id, turn.user_id, turn.session_id, to_json(turn.spec)),
        *(turn.idempotency_key, turn.request_hash),
        *((asked.id, asked.text, asked.client_id) if asked else (None, None, None)),
        *(turn.editor_id, turn.title, attached and to_json(attached), (asked and asked.context) or None),
        turn.credentials and to_json(turn.credentials),
    )
    return _as(dict[str, UUID], row)["question_uid"]


async def claim(conn: AsyncConnection, turn_id: UUID, lease_seconds: float, *, suspect: bool) -> Claim | None:
    """Takes a queued turn, unless another worker has."""
    rows = await _fetch(conn, _CLAIM, turn_id, lease_seconds, suspect)
    return _as(Claim, rows[0]) if rows else None


async def read_path(
    conn: AsyncConnection,
    turn: Claim,
    model: str,
    *,
    summary_budget: int,
    max_bytes: int,
    enough_bytes: int,
    with_reasoning: bool,
) -> list[asyncpg.Record]:
    """Gives the end of the chat's active path, oldest first, with the summaries made for this budget."""
    return await _fetch(
        conn, _PATH, turn.chat_id, turn.id, model, summary_budget, max_bytes, enough_bytes, with_reasoning
    )


async def open_ledger_row(conn: AsyncConnection, call: ledger.Call, attempt: int) -> CallCheck | None:
    """Opens the call's row unless the turn is aborted. Gives None if the attempt has lost its turn."""
    estimate = Usage(prompt_tokens=call.estimated_prompt_tokens)
    rows = await _fetch(
        conn,
        _OPEN_LEDGER_ROW,
        *(call.user_id, call.turn_id, attempt),
        *(call.id, call.chat_uid, call.round, call.purpose, call.model),
        *(estimate.prompt_tokens, ledger.cost_of(estimate, call.prices), call.agent),
    )
    return _as(CallCheck, rows[0]) if rows else None


async def _run(conn: AsyncConnection, statements: str) -> None:
    async with on_asyncpg(conn) as driver:
        await driver.execute(statements)


async def _fetch(conn: AsyncConnection, statement: str, *arguments: Any) -> list[asyncpg.Record]:
    async with on_asyncpg(conn) as driver:
        return list(await driver.fetch(statement, *arguments))


def _as(shape: type[T], row: asyncpg.Record) -> T:
    return msgspec.convert(dict(row), shape)
