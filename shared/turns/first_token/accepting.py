"""The statements that accept a turn: several in a transaction or, for the usual send, one."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

import asyncpg
import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Message
from shared.chats.columns import to_columns
from shared.db import owner_check
from shared.db.engine import Database, fetch, on_asyncpg
from shared.errors import ApiError, NotFound
from shared.limits.accounts import Account, Quota
from shared.limits.reading import (
    ACCOUNTS_BEFORE_NEW_TURN,
    ACCOUNTS_WITH_TURNS,
    ORG_LIMITS_TURNS,
    count_new_turn,
    has_room,
)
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
            parts jsonb, has_choice boolean, defaults json, expected_leaf uuid, named_uid uuid,
            last_name text, last_question_hash text, last_answer_hash text, has_unpriced boolean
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
        RETURNING chats.id, chats.uid, leaf_id, timezone
    ), added AS (
        INSERT INTO turns (
            id, user_id, chat_id, question_id, session_id, spec, credentials, idempotency_key, request_hash
        )
        SELECT given.id, $1, moved.id, leaf_id, session_id, spec || jsonb_build_object('timezone', timezone),
            credentials, decode(idempotency_key, 'base64'), decode(request_hash, 'base64')
        FROM moved, given
        RETURNING question_id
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

# Whether the chat ends as the client's list or history does. The client has named its last question.
_ENDS_AS_SHOWN = """
    SELECT asked.client_id = last_name AND NOT (leaf.rolled_back OR last.is_unstored) AND CASE
        WHEN last_answer_hash IS NULL
        THEN list_had_history
            AND sha256(convert_to(asked.content, 'UTF8')) = decode(last_question_hash, 'base64')
        ELSE sha256(convert_to(last.result ->> 'answer', 'UTF8')) = decode(last_answer_hash, 'base64')
    END
    FROM chat_messages leaf, turns last, chat_messages asked
    WHERE leaf.id = leaf_id AND last.id = leaf.turn_id AND asked.id = last.question_id
"""

# A name that the chat has already stands for a repeat, an edit or a new version.
_NAME_IS_NEW = """
    (SELECT id FROM chat_messages WHERE client_id = given.client_id AND chat_id = locked.id LIMIT 1) IS NULL
    AND (SELECT id FROM chat_messages WHERE uid = named_uid) IS NULL
    AND (SELECT id FROM chat_messages WHERE session_id = named_uid ORDER BY id LIMIT 1) IS NULL
"""

# Whether no other chat has the history's last question, and its answer had the same system messages.
# Otherwise the history may be another end user's, which `gateway/turns/history_matching.py` decides.
_IS_THE_ONLY_MATCH = """
    (SELECT min(chat_id) FROM chat_messages WHERE client_id = last_name) = locked.id AND (
        SELECT coalesce(last.spec ->> 'instructions_digest', '') = given.spec ->> 'instructions_digest'
        FROM chat_messages leaf, turns last WHERE leaf.id = leaf_id AND last.id = leaf.turn_id
    )
"""


def _adding_usual_turn(which_chat: str, more_checks: str) -> str:
    # A statement sees the rows as they were before it waited for a lock. So this one runs twice in one round
    # trip and one transaction: with nothing given it takes the locks, and then it checks and writes. It
    # hardly waits for a lock, since all users share its few connections.
    return f"""
        WITH {_GIVEN}, locked AS (
            SELECT id, leaf_id, agent, list_had_history
            FROM chats, set_config('lock_timeout', '10ms', true) AS patience,
                set_config('{owner_check.SETTING}', $5, true) AS request,
                pg_advisory_xact_lock(CASE WHEN patience || request IS NOT NULL THEN CAST($4 AS bigint) END)
            WHERE {which_chat} AND user_id = $1 AND deleted_at IS NULL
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
                AND {more_checks}
                AND (NOT has_choice OR {_GOES_ON_AS_GUESSED})
                AND {has_room("given.defaults", "given.has_unpriced")}
            END
        ), {count_new_turn("EXISTS (SELECT FROM chat)")}, {_ADDED}
        SELECT (SELECT count(*) FROM locked), (SELECT count(*) FROM locked_org), moved.uid, moved.timezone
        FROM given LEFT JOIN moved ON true
    """


_ADD_USUAL_TURN = {
    "uid": _adding_usual_turn(
        "uid = $3",
        "(expected_leaf IS NULL OR expected_leaf = (SELECT uid FROM chat_messages WHERE id = leaf_id))",
    ),
    "key": _adding_usual_turn("key = $3", f"{_NAME_IS_NEW} AND (last_name IS NULL OR ({_ENDS_AS_SHOWN}))"),
    "question": _adding_usual_turn(
        "id = (SELECT chat_id FROM chat_messages WHERE client_id = $3 ORDER BY chat_id DESC LIMIT 1)",
        f"({_ENDS_AS_SHOWN}) AND {_IS_THE_ONLY_MATCH}",
    ),
}


@dataclass(slots=True, kw_only=True)
class UsualSend:
    """A question for the end of an idle chat, with what its client takes that end to be."""

    question: Message
    # The chat is found by its id, by its client's name for it, or by the name of its last question.
    found_by: Literal["uid", "key", "question"]
    chat: UUID | str
    expected_leaf: UUID | None = None
    # The last question of a client that keeps a list or a history, and the answer to it in a history.
    last_question: Message | None = None
    last_answer: str | None = None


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


@dataclass(kw_only=True)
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
        request = owner_check.setting_value().replace("'", "''")
        settings += f"SET LOCAL {owner_check.SETTING} = '{request}'; "
        await _run(
            conn, f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}SELECT pg_advisory_xact_lock({lock})"
        )
        try:
            yield conn
        except ApiError:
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
    db: Database, send: UsualSend, turn: NewTurn, *, has_choice: bool, has_unpriced: bool, defaults: Quota
) -> tuple[UUID, str] | None:
    """Checks and adds a turn in one round trip, and gives its chat's id and time zone.

    It gives None, and writes nothing, unless the chat is idle and ends as expected, no limit or list of
    models is in the way, the idempotency key is new and, where there is a choice, the chat goes on with the
    spec's agent and model.
    """
    given = _given(
        turn, has_choice=has_choice, has_unpriced=has_unpriced, defaults=defaults, **_expectations(send)
    )
    if len(given) > _MOST_CHARACTERS_AT_ONCE:
        return None
    async with db.driver_connection() as driver:
        same = send.chat, _lock_of(turn.user_id), owner_check.setting_value()
        runs = [(turn.user_id, values, *same) for values in ("{}", given)]
        try:
            _, chat = await driver.fetchmany(_ADD_USUAL_TURN[send.found_by], runs)
        except asyncpg.LockNotAvailableError:
            return None
    return (UUID(bytes=chat["uid"].bytes), chat["timezone"]) if chat["uid"] else None


def _expectations(send: UsualSend) -> dict[str, object]:
    """Texts go by their hashes, which keeps the request small."""
    expected: dict[str, object] = {"expected_leaf": send.expected_leaf}
    if send.found_by == "key":
        with suppress(ValueError):
            expected["named_uid"] = UUID(send.question.client_id or "")
    if last := send.last_question:
        expected |= {"last_name": last.client_id, "last_question_hash": _hash_of(last.text)}
    if send.last_answer is not None:
        expected["last_answer_hash"] = _hash_of(send.last_answer)
    return expected


def _given(turn: NewTurn, **more: Any) -> str:
    question = to_columns(turn.question) if turn.question else {}
    return to_json(question | vars(turn) | {"question": None} | more)


def _hash_of(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _lock_of(user_id: str) -> int:
    return int.from_bytes(_hash_of(user_id)[:7])


async def _run(conn: AsyncConnection, statements: str) -> None:
    async with on_asyncpg(conn) as driver:
        await driver.execute(statements)
