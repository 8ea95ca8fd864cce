"""Accepts a client's turn, and subscribes to its events first so that its reader misses none."""

from dataclasses import dataclass
from uuid import UUID, uuid4

import structlog

from gateway.auth.authenticator import User
from gateway.state import Gateway
from gateway.turn_store import Turn, own_turn
from shared.accepting import Idempotency, Placement, Resolver, TurnRequest, accept_turn
from shared.accepting.accept import spec_for
from shared.turns.spec import TurnSpec


@dataclass(frozen=True, slots=True)
class Accepted:
    turn: Turn
    # For a repeat, this has only what the request itself gave.
    spec: TurnSpec
    # Whether an earlier request started the turn.
    repeat: bool


async def accept(
    gateway: Gateway,
    user: User,
    request: TurnRequest,
    target: Placement | Resolver,
    idempotency: Idempotency | None = None,
) -> Accepted:
    gateway.relay.expect(turn_id := uuid4())
    new = await accept_turn(gateway.acceptor, user, request, target, idempotency, turn_id=turn_id)
    if isinstance(new, UUID):
        async with gateway.db.connection() as conn:
            return Accepted(await own_turn(conn, user.id, new), spec_for(user, request), repeat=True)
    structlog.contextvars.bind_contextvars(turn_id=new.id, chat_id=new.chat_id)
    turn = Turn(
        id=new.id,
        chat_id=new.chat_id,
        session_id=new.session_id,
        user_message_id=new.question_id,
        agent=new.spec.agent,
        agent_version=new.spec.pins[0].version,
        model=new.spec.model,
        status="held" if new.is_held else "queued",
    )
    return Accepted(turn, new.spec, repeat=False)
