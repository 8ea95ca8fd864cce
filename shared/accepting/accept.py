"""Accepts a turn, from any protocol, in one commit. After that the turn ends, whichever process dies.

The SQL function `accept_turn_v1` makes the checks that depend on stored data. This module calls it, and
words its refusals.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self
from uuid import UUID, uuid4

import asyncpg
import msgspec
import structlog

from shared import tracing
from shared.accepting.acceptor import Acceptor
from shared.accepting.agents import agents_for_turn
from shared.accepting.attachments import describe_attachments, model_without_vision
from shared.accepting.placement import Placement, Resolver
from shared.accepting.request import TurnRequest
from shared.accepting.screening import TurnScreening
from shared.bus.wake import wake_one
from shared.catalogue import Catalogue
from shared.chats import Context
from shared.chats.messages import IMAGE_TYPES, title_for
from shared.chats.tree import to_rows
from shared.db import owner_check
from shared.db.engine import Database, fetch
from shared.db.user_lock import user_lock
from shared.errors import ApiError, ChatBusy, Conflict, Invalid, NotFound, OverLimit
from shared.limits.quotas import quota_error_from, rules_json
from shared.settings.named_agents import AgentPin, AgentProfile
from shared.sizes import check_size
from shared.text import to_json
from shared.turns.abort import abort_chat
from shared.turns.assignment import Assignment, deliver
from shared.turns.spec import TurnSettings, TurnSpec
from shared.turns.vault import EncryptedCredentials
from shared.users import User, check_caller

_MAX_INTERRUPTS = 3
_MAX_TRIES = 16
_ACCEPT = "SELECT accept_turn_v1($1, $2, $3, $4)"
# A larger request would keep one of the few connections that all users share for too long.
_SHARED_POOL_CHARACTERS = 64 * 1024

_Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Idempotency:
    key: bytes
    request_hash: bytes

    @classmethod
    def of(cls, user: User, key: str, request: object, pepper: bytes) -> Self:
        return cls(_digest([user.id, key]), _digest(request, pepper))


@dataclass(frozen=True, slots=True, kw_only=True)
class AcceptedTurn:
    id: UUID
    chat_id: UUID
    session_id: UUID
    question_id: UUID
    spec: TurnSpec
    is_held: bool


class _NewTurn(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The argument of `accept_turn_v1`. A field at its default is left out, so SQL tests for its presence."""

    id: UUID
    session_id: UUID
    spec: TurnSpec
    credentials: EncryptedCredentials | None = None
    idempotency_key: bytes | None = None
    request_hash: bytes | None = None

    # The caller.
    user_lock: int
    unverified_key: str | None = None
    token_groups: frozenset[str]

    # From the `TurnRequest`.
    if_busy: str
    switch_agent: bool = False
    inherits_params: bool = False
    private: bool = False
    is_unattended: bool = False
    only_groups: list[str] | None = None
    timezone: str = ""
    parent_attempt: int = 0
    # If there are hooks, the agent whose hooks have seen the request. Any other agent is refused.
    screened_for: str | None = None

    # From the `Placement`, with its messages as rows.
    chat_uid: UUID | None = None
    chat_key: str | None = None
    system: str = ""
    title: str | None = None
    below: int | None = None
    replaces: int | None = None
    history: list[_Row] = []
    question: _Row | None = None
    rounds: list[_Row] = []
    list_has_history: bool | None = None
    expected_leaf: UUID | None = None
    expects_new_chat: bool = False
    expected_updated_at: datetime | None = None
    expected_leaf_id: int | None = None

    # From the organisation's catalogue, and from the settings.
    agents: dict[str, list[str]]
    pins: dict[str, AgentPin]
    models_without_vision: list[str]
    image_types: tuple[str, ...]
    max_held_turns: int
    wait_seconds: float


class _StoredTurn(msgspec.Struct):
    chat_uid: UUID
    question_uid: UUID
    is_held: bool
    # The fields that were added to the spec.
    decided: dict[str, Any]
    assigned: Assignment | None


async def accept_turn(
    acceptor: Acceptor,
    user: User,
    request: TurnRequest,
    target: Placement | Resolver,
    idempotency: Idempotency | None = None,
    *,
    turn_id: UUID | None = None,
) -> AcceptedTurn | UUID:
    """Stores the turn and wakes a worker for it. For a repeat, returns the id of the earlier request's turn.

    A resolver is asked again if its placement is stale.
    """
    await request.check(acceptor, user)
    turn_id, interrupts = turn_id or uuid4(), 0
    screening = TurnScreening(acceptor, user, turn_id)
    for _ in range(_MAX_TRIES):
        placement = target if isinstance(target, Placement) else await target()
        if isinstance(placement, UUID):
            return placement
        catalogue, agents = await agents_for_turn(acceptor.catalogues, user, request.agent)
        screened, placement, screened_for = await screening.apply(request, placement, agents)
        new = await _new_turn(acceptor, user, screened, placement, turn_id, catalogue, agents)
        new.screened_for = screened_for
        if idempotency:
            new.idempotency_key, new.request_hash = idempotency.key, idempotency.request_hash
        if interrupts:
            # Our own interrupt has moved the leaf.
            new.expected_leaf = None
        result = await _call(acceptor.backends.db, user, new, rules_json(acceptor.settings))
        check_caller(refusal := result.get("refusal"))
        user.is_verified = True
        if refusal is None:
            return await _start(acceptor, new, msgspec.convert(result, _StoredTurn))
        if refusal == "repeat":
            return UUID(result["turn_id"])
        if refusal == "stale_catalogue":
            await acceptor.catalogues.current(user.org)
        elif refusal == "not_screened":
            screening.tell(result)
        elif refusal == "busy" and request.if_busy == "interrupt" and interrupts < _MAX_INTERRUPTS:
            interrupts += 1
            await abort_chat(acceptor.backends, result["chat_id"], keep=request.keep_stopped)
        elif isinstance(target, Placement) or refusal not in ("stale", "no_chat", "no_message"):
            raise _error_for(acceptor, result, catalogue, agents)
    raise Conflict("chat_busy", "Other requests keep changing this chat. Try again.")


async def _new_turn(
    acceptor: Acceptor,
    user: User,
    request: TurnRequest,
    placement: Placement,
    turn_id: UUID,
    catalogue: Catalogue,
    agents: dict[str, AgentProfile],
) -> _NewTurn:
    settings, session_id = acceptor.settings, uuid4()
    question, question_row = placement.question, None
    if question:
        check_size("A message", question.text, settings)
        question = await describe_attachments(acceptor, user, question)
        if request.context:
            question = replace(question, parts=[Context(request.context), *question.parts])
        editor_id = user.name if placement.replaces else None
        [question_row] = to_rows([question], editor_id=editor_id)
        question_row["metadata"]["custom_data"] = request.custom_data
    elif request.context:
        raise Invalid("invalid_request", "A `context` goes with a question. Edit the question to change it.")
    first_question = placement.history[0] if placement.history else question
    return _NewTurn(
        id=turn_id,
        session_id=session_id,
        spec=spec_for(
            user, request, sum(each.role == "assistant" for each in placement.rounds), catalogue.revision
        ),
        credentials=acceptor.vault.encrypt(turn_id, request.credentials),
        user_lock=user_lock(user.id),
        unverified_key=None if user.is_verified else user.key_id,
        token_groups=user.token_groups,
        if_busy=request.if_busy,
        switch_agent=request.switch_agent,
        inherits_params=request.params is None,
        private=request.private or placement.private,
        is_unattended=request.is_unattended,
        only_groups=request.only_groups,
        timezone=request.timezone,
        parent_attempt=request.parent_attempt,
        chat_uid=placement.chat_uid,
        chat_key=placement.chat_key,
        system=placement.system,
        title=title_for(first_question) if first_question else None,
        below=placement.below,
        replaces=placement.replaces,
        history=to_rows(placement.history),
        question=question_row,
        rounds=to_rows(placement.rounds, session_id=session_id, turn_id=turn_id),
        list_has_history=placement.list_has_history,
        expected_leaf=placement.expected_leaf,
        expects_new_chat=placement.expects_new_chat,
        expected_updated_at=placement.expected_updated_at,
        expected_leaf_id=placement.expected_leaf_id,
        agents={name: agent.models and [agent.model, *agent.models] for name, agent in agents.items()},
        pins={name: agent.pin for name, agent in agents.items()},
        models_without_vision=[name for name, model in catalogue.models.items() if not model.vision],
        image_types=IMAGE_TYPES,
        max_held_turns=settings.max_held_turns,
        wait_seconds=settings.wait_seconds,
    )


def spec_for(
    user: User, request: TurnRequest, given_rounds: int = 0, revision: UUID | None = None
) -> TurnSpec:
    """Makes the spec as far as it does not depend on the chat or on the user's limits."""
    return TurnSpec(
        **{name: getattr(request, name) for name in TurnSettings.__struct_fields__},
        catalogue_revision=revision,
        named_agent=request.agent_name,
        named_model=request.model,
        params=request.params or {},
        from_member=not user.admin,
        request_id=structlog.contextvars.get_contextvars().get("request_id"),
        traceparent=tracing.traceparent(),
        given_rounds=given_rounds,
        uncounted_rounds=given_rounds,
    )


async def _call(db: Database, user: User, new: _NewTurn, rules: str) -> dict[str, Any]:
    """Runs `accept_turn_v1` in one round trip or, if it is large or meets a lock, in a transaction."""
    result: dict[str, Any]
    if len(given := to_json(new)) <= _SHARED_POOL_CHARACTERS:
        async with db.driver_connection() as driver:
            with suppress(asyncpg.LockNotAvailableError):
                # The setting holds the request's age, so it is made only once there is a connection.
                result = await driver.fetchval(_ACCEPT, user.id, given, rules, owner_check.setting_value())
                if result.get("refusal") != "needs_transaction":
                    return result
    async with db.transaction() as conn:
        [[result]] = await fetch(conn, _ACCEPT, user.id, given, rules, None)
    return result


async def _start(acceptor: Acceptor, new: _NewTurn, stored: _StoredTurn) -> AcceptedTurn:
    if stored.assigned:
        await deliver(acceptor.backends, new.id, stored.assigned)
    elif not stored.is_held:
        await wake_one(acceptor.backends.redis, "turns", str(new.id))
    pin = new.pins[stored.decided["agent"]]
    spec = msgspec.structs.replace(new.spec, **stored.decided | {"pins": [pin]})
    return AcceptedTurn(
        id=new.id,
        chat_id=stored.chat_uid,
        session_id=new.session_id,
        question_id=stored.question_uid,
        spec=spec,
        is_held=stored.is_held,
    )


def _error_for(
    acceptor: Acceptor, result: dict[str, Any], catalogue: Catalogue, agents: dict[str, AgentProfile]
) -> ApiError:
    """Words a refusal of `accept_turn_v1`."""
    match result["refusal"]:
        case "no_chat" | "no_message" | "no_agent" | "no_attachment" as missing:
            return NotFound(missing.removeprefix("no_"))
        case "idempotency_key_reused":
            return Invalid("idempotency_key_reused", "This key was used for another request. Send a new key.")
        case "not_private":
            return Conflict("not_private", "This chat is not private, and cannot become so. Start a new one.")
        case "stale_parent":
            message = "`parent_id` is not the chat's newest message. Load the messages again."
            return Conflict("stale_parent", message)
        case "not_agents_model":
            agent = agents[result["agent"]]
            message = (
                f"The agent {agent.name} does not use this model. Choose from: {', '.join(agent.models)}."
            )
            return Invalid("unknown_model", message)
        case "agent_without_model":
            message = (
                f"None of the models of the agent {result['agent']} is left. Ask an admin to give it one."
            )
            return Conflict("agent_without_model", message)
        case "no_vision":
            return model_without_vision(catalogue, result["model"])
        case "held_turn_limit":
            most = acceptor.settings.max_held_turns
            message = f"{most} messages are queued in this chat. Try again when one has started."
            return OverLimit("held_turn_limit", message, retry_after=1, setting="ANABRANCH_MAX_HELD_TURNS")
        case "parent_stopped":
            return Conflict("parent_stopped", "The turn that asked was stopped.")
        case "busy":
            return ChatBusy(UUID(result["turn_id"]))
    return quota_error_from(result)


def _digest(value: object, pepper: bytes = b"") -> bytes:
    return hashlib.sha256(pepper + msgspec.json.encode(value, order="deterministic")).digest()
