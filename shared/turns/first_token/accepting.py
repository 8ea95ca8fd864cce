"""The statements that accept a turn: several in a transaction or, for the usual send, one."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import asyncpg
import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.engine import Database, fetch, on_asyncpg
from shared.errors import NotFound, Refusal
from shared.limits.accounts import Account, Allowance
from shared.limits.reading import (
    ACCOUNTS_BEFORE_NEW_TURN,
    ACCOUNTS_WITH_TURNS,
    ORG_LIMITS_TURNS,
    count_new_turn,
    has_room,
)
from shared.messages import Message
from shared.messages.columns import to_columns
from shared.text import to_json
from shared.turns.spec import TurnSpec
from shared.turns.state import IS_UNDER_WAY

# A request this small goes out in one write, so no lock is held while Postgres waits for the rest of it.
_MOST_CHARACTERS_AT_ONCE = 8 * 1024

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
_ADMIT = f"WITH {count_new_turn()} SELECT ({ACCOUNTS_BEFORE_NEW_TURN}) AS accounts, {_LIVE_TURN}"
_READ_ADMISSION = f"SELECT ({ACCOUNTS_WITH_TURNS}) AS accounts, {_LIVE_TURN}"

# $2 is JSON, so that its values have names here, and so that one plan serves whichever of them are null.
_GIVEN = """
    given AS (
        SELECT * FROM json_to_record($2) AS given (
            id uuid, session_id uuid, spec jsonb, credentials jsonb, idempotency_key text, request_hash text,
            title text, editor_id text, uid uuid, content text, client_id text, attachments jsonb,
            parts jsonb, expected_leaf uuid, has_choice boolean, defaults json
        )
    )
"""

# Adds the turn to `chat`, if that has a row. With no question, the turn answers the chat's leaf once more.
_ADDED = """
    question AS (
        INSERT INTO chat_messages (
            chat_id, parent_id, session_id, role, uid, content, client_id, editor_id, attachments, parts,
            metadata
        )
        SELECT chat.id, leaf_id, gen_random_uuid(), 'user', uid, content, client_id, editor_id, attachments,
            parts, jsonb_build_object('custom_data', spec -> 'custom_data')
        FROM chat, given WHERE uid IS NOT NULL
        RETURNING id
    ), moved AS (
        UPDATE chats SET leaf_id = coalesce((SELECT id FROM question), leaf_id), updated_at = now(),
            title = coalesce(chats.title, given.title),
            timezone = coalesce(nullif(spec ->> 'timezone', ''), timezone)
        FROM given WHERE chats.id = (SELECT id FROM chat)
        RETURNING chats.id, leaf_id, timezone
    ), added AS (
        INSERT INTO turns (
            id, user_id, chat_id, question_id, session_id, spec, credentials, idempotency_key, request_hash
        )
        SELECT given.id, $1, moved.id, leaf_id, session_id, spec || jsonb_build_object('timezone', timezone),
            credentials, decode(idempotency_key, 'base64'), decode(request_hash, 'base64')
        FROM moved, given
        RETURNING question_id, spec ->> 'timezone' AS timezone
    )
"""

_ADD_TURN = f"""
    WITH {_GIVEN}, chat AS (SELECT id, leaf_id FROM chats WHERE id = $3), {_ADDED}
    SELECT coalesce(uid, (SELECT uid FROM chat_messages WHERE id = question_id)) FROM added, given
"""

# Whether the chat would go on with the spec's agent and model, as `gateway/turns/deciding.py` has it.
_GOES_ON_AS_GUESSED = """
    coalesce(locked.agent, spec ->> 'agent') = spec ->> 'agent' AND (
        SELECT leaf.role = 'system' OR leaf.agent = spec ->> 'agent' AND (
            SELECT last.spec -> 'agent' = given.spec -> 'agent'
                AND last.spec -> 'model' = given.spec -> 'model'
            FROM turns last WHERE last.id = leaf.turn_id
        ) FROM chat_messages leaf WHERE leaf.id = leaf_id
    )
"""

# A statement sees the rows as they were before it waited for a lock. So this one runs twice in one round trip
# and one transaction: with nothing given it takes the locks, and then it checks and writes. It hardly waits
# for a lock, since all users share its few connections.
_ADD_USUAL_TURN = f"""
    WITH {_GIVEN}, locked AS (
        SELECT id, leaf_id, agent FROM chats, set_config('lock_timeout', '10ms', true) AS patience,
            pg_advisory_xact_lock(CASE WHEN patience IS NOT NULL THEN CAST($4 AS bigint) END)
        WHERE uid = $3 AND user_id = $1 AND deleted_at IS NULL
            AND current_setting('transaction_isolation') = 'read committed'
        FOR NO KEY UPDATE OF chats
    ), locked_org AS (
        SELECT FROM locked, allowances WHERE {ORG_LIMITS_TURNS} FOR NO KEY UPDATE OF allowances
    ), chat AS (
        SELECT locked.id, leaf_id FROM locked, given WHERE CASE WHEN given.id IS NOT NULL THEN
            NOT EXISTS (SELECT FROM turns WHERE chat_id = locked.id AND {IS_UNDER_WAY})
            AND (given.idempotency_key IS NULL OR (
                SELECT id FROM turns WHERE idempotency_key = decode(given.idempotency_key, 'base64')
            ) IS NULL)
            AND (expected_leaf IS NULL OR expected_leaf = (SELECT uid FROM chat_messages WHERE id = leaf_id))
            AND (NOT has_choice OR {_GOES_ON_AS_GUESSED})
            AND {has_room("given.defaults")}
        END
    ), {count_new_turn("EXISTS (SELECT FROM chat)")}, {_ADDED}
    SELECT (SELECT count(*) FROM locked), (SELECT count(*) FROM locked_org), (SELECT timezone FROM added)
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


@asynccontextmanager
async def user_transaction(db: Database, user_id: str) -> AsyncIterator[AsyncConnection]:
    """Begins a transaction that holds the user's lock, in one round trip.

    The lock makes the user's limits, idempotency keys and chat keys hold across gateways.
    """
    lock = _lock_of(user_id)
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
    if not (rows := await fetch(conn, _LOCK_CHAT, uid, user_id)):
        raise NotFound("chat")
    return ChatRow(**rows[0])


async def create_chat(
    conn: AsyncConnection,
    user_id: str,
    *,
    title: str | None = None,
    system: str = "",
    key: str | None = None,
    agent: str | None = None,
) -> ChatRow:
    [row] = await fetch(conn, _ADD_CHAT, user_id, key, title, system, agent)
    return ChatRow(**row)


async def admit(conn: AsyncConnection, user_id: str, chat_id: int) -> Admission:
    """Counts a new turn, and gives the accounts as they were before it. Roll back if it is not accepted."""
    [row] = await fetch(conn, _ADMIT, user_id, chat_id)
    return msgspec.convert(dict(row), Admission)


async def read_admission(conn: AsyncConnection, user_id: str, chat_id: int) -> Admission:
    [row] = await fetch(conn, _READ_ADMISSION, user_id, chat_id)
    return msgspec.convert(dict(row), Admission)


async def add_turn(conn: AsyncConnection, chat_id: int, turn: NewTurn) -> UUID:
    """Adds the question below the chat's leaf, and the queued turn. Gives the question's id."""
    [[question_id]] = await fetch(conn, _ADD_TURN, turn.user_id, _given(turn), chat_id)
    return msgspec.convert(question_id, UUID)


async def add_usual_turn(
    db: Database,
    chat_uid: UUID,
    turn: NewTurn,
    *,
    expected_leaf: UUID | None,
    has_choice: bool,
    defaults: Allowance,
) -> str | None:
    """Checks and adds a turn in one round trip, and gives its time zone.

    It gives None, and writes nothing, unless the chat is idle, no limit or list of models is in the way, the
    idempotency key is new and, where there is a choice, the chat goes on with the spec's agent and model.
    """
    given = _given(turn, expected_leaf=expected_leaf, has_choice=has_choice, defaults=defaults)
    if len(given) > _MOST_CHARACTERS_AT_ONCE:
        return None
    runs = [(turn.user_id, values, chat_uid, _lock_of(turn.user_id)) for values in ("{}", given)]
    async with db.driver_connection() as driver:
        try:
            _, written = await driver.fetchmany(_ADD_USUAL_TURN, runs)
        except asyncpg.LockNotAvailableError:
            return None
    timezone: str | None = written["timezone"]
    return timezone


def _given(turn: NewTurn, **more: Any) -> str:
    names = (
        "id",
        "session_id",
        "spec",
        "credentials",
        "idempotency_key",
        "request_hash",
        "title",
        "editor_id",
    )
    question = to_columns(turn.question) if turn.question else {}
    return to_json(question | {name: getattr(turn, name) for name in names} | more)


def _lock_of(user_id: str) -> int:
    return int.from_bytes(hashlib.sha256(user_id.encode()).digest()[:7])


async def _run(conn: AsyncConnection, statements: str) -> None:
    async with on_asyncpg(conn) as driver:
        await driver.execute(statements)
