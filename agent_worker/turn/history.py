"""Loads a chat's history for a model: the recent messages that fit, and a summary of the rest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

from sqlalchemy import BigInteger, any_, func, literal, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.agent.context_window import RECENT_SHARE, SUMMARY_REACH
from agent_worker.agent.prompts import effects_line, recap, undo_line
from agent_worker.agent.transcript import Exchange, Transcript, count_tokens
from agent_worker.providers.model import Model
from agent_worker.tools import read_attachment
from agent_worker.tools.tool import Effect, Tool
from agent_worker.turn.attachments import with_token_limits
from agent_worker.turn.claim import Claim, ModelTerms, PathRow, load_path
from agent_worker.turn.recipes import RecipeWriter
from agent_worker.turn.steps import TurnRows
from shared.chats import Message
from shared.chats.columns import from_columns
from shared.chats.messages import answered_calls
from shared.db.engine import Database
from shared.db.tables import summaries
from shared.memory_budget import budget_for
from shared.model_requests.request import with_context_as_text
from shared.settings import Settings
from shared.settings.base import MIB
from shared.turns.handoffs import is_handoff

_BYTES_PER_TOKEN = 4


@dataclass(slots=True)
class _Start:
    """An index into the past exchanges at which history can start, with a summary of all before it."""

    place: int
    summary: str | None
    forced: bool


def terms_for(model: Model, settings: Settings) -> ModelTerms:
    budget, prices = budget_for(model.settings, settings.memory_tokens), model.settings.prices
    return ModelTerms(
        budget=budget,
        max_bytes=min(SUMMARY_REACH * model.settings.context_window * _BYTES_PER_TOKEN, 64 * MIB),
        enough_bytes=budget * _BYTES_PER_TOKEN,
        with_reasoning=model.takes_reasoning,
        prompt_price=prices.prompt if prices else None,
    )


async def load_history(
    db: Database,
    turn_rows: TurnRows,
    claim: Claim,
    system: str,
    model: Model,
    tools: Mapping[str, Tool],
    settings: Settings,
    recipes: RecipeWriter,
) -> Transcript:
    """Returns the transcript for this model, with as much of the chat as its budget holds."""
    # The claim's path is for the spec's model, and lacks whatever is stored after its first use.
    rows, claim.path = (claim.path or []) if model.name == claim.spec.model else [], None
    budget = budget_for(model.settings, settings.memory_tokens, system)

    def message_of(row: PathRow) -> Message:
        stored, whole_tokens = from_columns(row), settings.whole_attachment_tokens
        message = with_context_as_text(stored, stored.context)
        recipes.note_loaded(row, message)
        if claim.spec.context and stored.id == claim.question_uid:
            message = with_context_as_text(stored, claim.spec.context)
        return with_token_limits(message, budget, whole_tokens, vision=model.settings.vision)

    terms = terms_for(model, settings)
    # The first, shorter load nearly always reaches a summary or the start of the chat.
    for walk in (terms, replace(terms, enough_bytes=terms.max_bytes)):
        if not rows or walk is not terms:
            rows = await turn_rows.retrying(partial(load_path, db, claim, model.name, walk))
        past, current, starts = _read(rows, tools, message_of)
        current[:0] = [undo_line(claim.undone_notes)] if claim.undone_notes else []
        question = count_tokens(message for message in current if message.role == "user")
        tokens_from = list(accumulate((each.tokens for each in reversed(past)), initial=question))[::-1]
        # A summary made on a longer branch may cover more of this one than it has to.
        starts = [
            start
            for start in starts
            if start.forced or start.place == 0 or tokens_from[start.place - 1] > budget * RECENT_SHARE
        ]
        if starts:
            break
    asked = next(row["content"] for row in reversed(rows) if row["role"] == "user")
    for start in starts:
        if count_tokens(recap(start.summary)) + tokens_from[start.place] <= budget:
            return Transcript(start.summary, past[start.place :], current, asked)

    # Nothing fits, so the turn will begin by making a summary.
    window = budget_for(model.settings, None)
    sizes = accumulate(min(each.tokens, window) for each in reversed(past))
    reach = sum(size > SUMMARY_REACH * window for size in sizes)
    if starts and starts[-1].place >= reach:
        return Transcript(starts[-1].summary, past[starts[-1].place :], current, asked)
    # Only what the new summary is sure to cover, or it would carry later messages into other branches.
    older = [each for place, each in enumerate(past) if tokens_from[place] - question > budget]
    stand_in = await turn_rows.unfenced(lambda conn: _stand_in(conn, older, reach))
    return Transcript(None, [*stand_in, *past[reach:]], current, asked)


def _read(
    rows: list[PathRow], tools: Mapping[str, Tool], message_of: Callable[[PathRow], Message]
) -> tuple[list[Exchange], list[Message], list[_Start]]:
    """Splits rows into past exchanges, the current turn's messages, and where history can start."""
    past: list[Exchange] = []
    current: list[Message] = []
    starts: list[_Start] = []
    left_out: list[PathRow] = []
    for row in rows:
        if row["left_out"]:
            left_out.append(row)
        # The walk may have ended within an exchange, whose remains are left out.
        elif current or row["role"] == "user":
            current.append(message_of(row))
            if row["role"] == "assistant" and not row["tool_calls"]:
                past.append(Exchange([*_effects_notice(left_out, tools), *current], last_row=row["id"]))
                current, left_out = [], []
        if row["forced"]:
            # This model's provider has refused anything longer.
            starts.clear()
        if row["summary"] or row["role"] == "system":
            starts.append(_Start(len(past), row["summary"], bool(row["forced"])))
    return past, [*_effects_notice(left_out, tools), *current], starts


def _effects_notice(rows: list[PathRow], tools: Mapping[str, Tool]) -> list[Message]:
    """Returns a message that tells the model of these rows' tool calls with side effects, if any."""
    effects = []
    unfinished = {row["tool_call_id"] for row in rows if row["rolled_back"]}
    for call, result in answered_calls(list(map(from_columns, rows))):
        # It only reads, and joins the tools once the transcript has been made.
        if call.function == read_attachment.TOOL_NAME and call.function not in tools:
            continue
        # A tool that is no longer on offer may have been of any kind.
        effect = tools[call.function].effect if call.function in tools else Effect.OUTSIDE
        # A client that asks for another version has run its own tools, and may well want them run again.
        is_outside = effect in (Effect.OUTSIDE, Effect.DELEGATE) or (
            effect is Effect.CLIENT and call.id in unfinished
        )
        # A write commits with its result, but an outside call may work and still end in an error.
        if (is_outside and result.was_run and not is_handoff(call)) or (
            effect is Effect.WRITE and not result.is_error
        ):
            effects.append((call, not result.is_error))
    return [effects_line(effects)] if effects else []


async def _stand_in(conn: AsyncConnection, past: list[Exchange], reach: int) -> list[Exchange]:
    """Returns the nearest stored summary of any budget, to replace exchanges too old to summarise now."""
    if not past:
        return []
    ids = literal([each.last_row for each in past], ARRAY(BigInteger))
    distance = summaries.c.message_id - past[max(reach - 1, 0)].last_row
    nearest = await conn.execute(
        select(summaries.c.content, summaries.c.message_id)
        .where(summaries.c.message_id == any_(ids))
        .order_by(distance < 0, func.abs(distance), summaries.c.budget.desc())
        .limit(1)
    )
    return [Exchange(recap(row.content), last_row=row.message_id) for row in nearest]
