"""The statements that begin an attempt: the claim, the chat's path, and the ledger's row for a model call."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

import asyncpg
import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import ledger
from shared.db.engine import Database, fetch
from shared.limits.accounts import Account
from shared.limits.reading import accounts_of
from shared.messages import Usage
from shared.text import to_json
from shared.turns.spec import TurnSpec
from shared.turns.state import CLAIM

# With `id =`, a plan that was cached while the table was small would scan it at every step of a walk.
_MESSAGE_AT = "FROM chat_messages WHERE id <= {} ORDER BY id DESC LIMIT 1"

# A question bears no flag, since its answers share it: it is forgotten with the answer that is on the path.
# The walk ends once it has passed a summary and `enough_bytes` or, with no summary, `max_bytes`. No one
# message counts for more than a part of that, since it would be cut.
# The tool calls of all other answers are read too, as `left_out`, since their effects know no branches.
# It reads the chat that `walk` names, if that has a row.
_PATH = f"""
    path AS (
        SELECT id, parent_id, CAST(NULL AS text) AS summary, false AS forced, false AS summarised,
            false AS forgotten, false AS rolled_back, CAST(0 AS bigint) AS size
        FROM chat_messages WHERE id = (SELECT leaf_id FROM chats WHERE id = (SELECT chat_id FROM walk))
        UNION ALL
        SELECT m.id, m.parent_id, s.content, s.forced_by <> '', path.summarised OR s.content IS NOT NULL,
            m.forgotten, m.rolled_back, path.size + CASE
                WHEN m.forgotten OR m.turn_id = walk.turn_id THEN 0 ELSE least(m.size, max_bytes / 64)
            END
        FROM walk CROSS JOIN path CROSS JOIN LATERAL (
            SELECT id, parent_id, role, turn_id, rolled_back,
                16 + octet_length(content) + coalesce(octet_length(CAST(parts AS text)), 0) AS size,
                rolled_back OR (role = 'user' AND path.rolled_back) AS forgotten
            {_MESSAGE_AT.format("path.parent_id")}
        ) m LEFT JOIN LATERAL (
            SELECT content, forced_by FROM summaries
            WHERE message_id = m.id AND budget = walk.budget AND forced_by IN ('', walk.model)
            ORDER BY forced_by DESC LIMIT 1
        ) s ON true
        WHERE (path.size < max_bytes AND NOT (path.summarised AND path.size > enough_bytes))
            OR m.role = 'user'
    ), wanted AS (
        SELECT id, summary, forced, false AS left_out FROM path WHERE NOT forgotten
        UNION ALL
        SELECT id, NULL, NULL, true FROM chat_messages
        WHERE chat_id = (SELECT chat_id FROM walk) AND id > (SELECT min(id) FROM path)
            AND (role = 'tool' OR tool_calls IS NOT NULL) AND deleted_at IS NULL
            AND id NOT IN (SELECT id FROM path WHERE NOT forgotten)
    ), messages AS (
        SELECT wanted.*, m.* FROM wanted, LATERAL (
            SELECT uid, role, tool_calls, tool_call_id, provider_state, broken_calls, results_shown, parts,
                attachments, rolled_back, CASE WHEN left_out THEN '' ELSE content END AS content,
                CASE WHEN role = 'tool' THEN metadata END AS metadata,
                CASE WHEN role = 'tool' THEN sources END AS sources,
                CASE WHEN (SELECT with_reasoning FROM walk) THEN reasoning END AS reasoning
            {_MESSAGE_AT.format("wanted.id")}
        ) m
    )
"""

_TERMS = (
    "budget integer, max_bytes integer, enough_bytes integer, with_reasoning boolean, prompt_price float8"
)

_READ_PATH = f"""
    WITH RECURSIVE walk AS (
        SELECT CAST($1 AS bigint) AS chat_id, CAST($2 AS uuid) AS turn_id, CAST($3 AS text) AS model, terms.*
        FROM json_to_record($4) AS terms ({_TERMS})
    ), {_PATH}
    SELECT * FROM messages ORDER BY id
"""

_LEDGER_COLUMNS = "id, user_id, turn_id, chat_uid, round, purpose, model, agent, prompt_tokens, cost"

# A first attempt also reads the path, and opens the row of the call that nearly always comes first. A turn
# with credentials gets no row, since connecting to its servers comes before that call and may take seconds.
# The claim is in the first row of the result.
_CLAIM = f"""
    WITH RECURSIVE claimed AS ({CLAIM}), turn AS (
        SELECT t.id, t.attempt, t.user_id, t.chat_id, t.session_id, t.spec, t.credentials, t.created_at,
            t.abort_requested_at IS NOT NULL AS abort_requested,
            date_part('epoch', t.time_run) AS seconds_run,
            (SELECT date_part('epoch', now() - status_since) FROM turns WHERE id = $1) AS queued_seconds,
            (SELECT uid FROM chats WHERE id = t.chat_id) AS chat_uid,
            (SELECT content FROM chat_messages WHERE chat_id = t.chat_id AND parent_id IS NULL) AS system,
            (SELECT uid FROM chat_messages WHERE id = t.question_id) AS question_uid,
            EXISTS (
                SELECT FROM chat_messages WHERE chat_id = t.chat_id AND attachments IS NOT NULL
            ) AS chat_has_attachments,
            ARRAY(
                SELECT (SELECT path FROM notes WHERE id = note_id) FROM undone_changes
                WHERE chat_id = t.chat_id ORDER BY note_id DESC LIMIT 30
            ) AS undone_notes,
            1 + (
                SELECT count(*) FROM chat_messages
                WHERE parent_id = t.question_id AND turn_id IS DISTINCT FROM t.id AND deleted_at IS NULL
            ) AS version
        FROM claimed t
    ), walk AS (
        SELECT chat_id, id AS turn_id, spec ->> 'model' AS model, terms.*
        FROM turn, json_to_record(CAST($4 AS json) -> (spec ->> 'model')) AS terms ({_TERMS})
        WHERE attempt = 1 AND NOT abort_requested AND budget IS NOT NULL
        LIMIT 1
    ), {_PATH}, opened AS (
        INSERT INTO ledger ({_LEDGER_COLUMNS}, status, estimated)
        SELECT gen_random_uuid(), user_id, turn_id, chat_uid, 1, 'answer', model, spec ->> 'agent',
            tokens, tokens * prompt_price / 1e6, 'started', true
        FROM turn, walk, LATERAL (
            SELECT least(sum(4 + octet_length(content) / 4), budget)
                + coalesce(CAST(CAST($5 AS json) ->> (spec ->> 'agent') AS integer), 0) AS tokens
            FROM messages
        ) estimate
        WHERE credentials IS NULL
        RETURNING id, prompt_tokens
    ), claim AS (
        SELECT CAST(to_json(whole) AS text) AS json FROM (
            SELECT turn.*, (
                SELECT json_build_object(
                    'id', id, 'prompt_tokens', prompt_tokens, 'accounts', ({accounts_of("turn.user_id")})
                ) FROM opened
            ) AS opened_row FROM turn
        ) whole
    )
    SELECT messages.*,
        CASE WHEN row_number() OVER (ORDER BY id) = 1 THEN (SELECT json FROM claim) END AS claim
    FROM (SELECT FROM turn) one LEFT JOIN messages ON true ORDER BY id
"""

# The row is there already if the claim has opened it for another call than this.
_OPEN_LEDGER_ROW = f"""
    WITH state AS (
        SELECT abort_requested_at IS NOT NULL AS abort_requested, ({accounts_of("$1")}) AS accounts
        FROM turns WHERE id = $2 AND attempt = $3 AND status = 'running'
    ), opened AS (
        INSERT INTO ledger ({_LEDGER_COLUMNS}, status, estimated)
        SELECT $4, $1, $2, $5, $6, $7, $8, $9, $10, $11, 'started', true FROM state WHERE NOT abort_requested
        ON CONFLICT (id) DO UPDATE
        SET (round, purpose, model, agent, prompt_tokens, cost) = ($6, $7, $8, $9, $10, $11)
        WHERE ledger.status = 'started'
    )
    SELECT * FROM state
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelTerms:
    """How much of a path is read for a model, and what its prompt costs."""

    # In tokens. Only the summaries that were made for this budget are read.
    budget: int
    max_bytes: int
    enough_bytes: int
    with_reasoning: bool
    prompt_price: float | None


@dataclass(frozen=True, slots=True)
class OpenedRow:
    """The ledger's row that a claim has opened for round one of the spec's agent and model."""

    id: UUID
    prompt_tokens: int
    accounts: list[Account]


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
    # The paths of the notes whose changes by this chat's answers the user has undone.
    undone_notes: list[str]
    # Which of the question's answers this one is.
    version: int
    opened_row: OpenedRow | None


@dataclass(slots=True)
class CallCheck:
    abort_requested: bool
    accounts: list[Account]


async def claim(
    db: Database,
    turn_id: UUID,
    lease_seconds: float,
    *,
    suspect: bool,
    models: Mapping[str, ModelTerms],
    preamble_tokens: Mapping[str, int],
) -> tuple[Claim | None, list[asyncpg.Record]]:
    """Takes a queued turn, unless another worker has. For a first attempt it gives the path too.

    `preamble_tokens` is what each agent's prompt and tools add to a request.
    """
    async with db.driver_connection() as driver:
        rows = await driver.fetch(
            _CLAIM, turn_id, lease_seconds, suspect, to_json(models), to_json(preamble_tokens)
        )
    if not rows:
        return None, []
    return msgspec.json.decode(rows[0]["claim"], type=Claim), rows if rows[0]["id"] else []


async def read_path(
    conn: AsyncConnection, turn: Claim, model: str, terms: ModelTerms
) -> list[asyncpg.Record]:
    """Gives the end of the chat's active path, oldest first, with the summaries made for this budget."""
    return await fetch(conn, _READ_PATH, turn.chat_id, turn.id, model, to_json(terms))


async def open_ledger_row(conn: AsyncConnection, call: ledger.Call, attempt: int) -> CallCheck | None:
    """Opens the call's row unless the turn is aborted. Gives None if the attempt has lost its turn."""
    estimate = Usage(prompt_tokens=call.estimated_prompt_tokens)
    rows = await fetch(
        conn,
        _OPEN_LEDGER_ROW,
        *(call.user_id, call.turn_id, attempt),
        *(call.id, call.chat_uid, call.round, call.purpose, call.model, call.agent),
        *(estimate.prompt_tokens, ledger.cost_of(estimate, call.prices)),
    )
    return msgspec.convert(dict(rows[0]), CallCheck) if rows else None
