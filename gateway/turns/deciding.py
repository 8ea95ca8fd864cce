"""Decides what a request leaves open: its agent, its model and the rest of its spec."""

from dataclasses import replace
from typing import Any

import msgspec
import structlog
from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.state import Gateway
from gateway.turns.limits import check_json_size
from gateway.turns.targets import Place
from shared import tracing
from shared.db.tables import chat_messages, turns
from shared.errors import Invalid, TooLarge
from shared.limits.accounts import Account, allowed_among, allowed_models, refusal_of_model
from shared.settings.limits import Limits
from shared.settings.named_agents import DEFAULT_AGENT
from shared.turns.spec import TurnSpec
from shared.turns.state import IS_LIVE


async def check_spec(gateway: Gateway, spec: TurnSpec) -> None:
    """Refuses what is wrong with a spec whatever its chat."""
    check_json_size("Metadata", spec.custom_data, gateway.settings, "max_metadata_bytes")
    check_context(spec.context, gateway.settings)
    if spec.model and spec.model not in gateway.models:
        raise Invalid("unknown_model", f"There is no such model. Choose from: {', '.join(gateway.models)}.")
    if spec.tools:
        check_json_size("The tools", spec.tools, gateway.settings, "max_schema_bytes")
    if spec.output_schema is not None:
        check_json_size("An output schema", spec.output_schema, gateway.settings, "max_schema_bytes")


def check_context(context: str, limits: Limits) -> None:
    if len(context.encode()) > limits.max_context_bytes:
        message = f"A context may have at most {limits.max_context_bytes:,} bytes. Send less."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_CONTEXT_BYTES")


async def complete_spec(
    conn: AsyncConnection,
    gateway: Gateway,
    user: User,
    spec: TurnSpec,
    place: Place,
    accounts: list[Account],
    *,
    is_held: bool,
) -> TurnSpec:
    """Fills in the spec from the turn that this one follows or replaces, or else from the defaults."""
    # A first token should not wait for a query that cannot change anything.
    earlier = TurnSpec()
    if place.question is None or (has_choice(gateway, spec) and not place.in_new_chat):
        earlier = await (_spec_in_front(conn, place) if is_held else _spec_of_last_answer(conn, place))
    spec = replace(
        spec,
        follows_handoffs=is_held and not spec.switch_agent,
        timezone=spec.timezone or place.chat.timezone,
    )
    spec = following(gateway, user, spec, earlier, place.chat.agent, accounts)
    if place.replaces and not (spec.named_agent or spec.named_model):
        # A new version makes no choice of its own, so the next request is compared with the replaced one.
        return replace(spec, named_agent=earlier.named_agent, named_model=earlier.named_model)
    return spec


def has_choice(gateway: Gateway, spec: TurnSpec) -> bool:
    """Tells whether the turn's agent or model may depend on its chat."""
    return len(gateway.agents) > 1 or (len(gateway.models) > 1 and not spec.model)


def following(
    gateway: Gateway,
    user: User,
    spec: TurnSpec,
    earlier: TurnSpec,
    chats_agent: str | None,
    accounts: list[Account],
) -> TurnSpec:
    """Gives the spec with its agent, model and params, for a turn that follows the earlier one."""
    usable = [
        name
        for name in (earlier.agent, chats_agent)
        if name in gateway.agents and gateway.agents[name].is_open_to(user.org)
    ]
    spec = replace(spec, named_agent=spec.agent, named_model=spec.model)
    if earlier.agent in usable:
        spec = _without_repeated_choice(spec, earlier)
    agent = gateway.agent_for(user, spec.agent or next(iter(usable), None) or DEFAULT_AGENT)
    if spec.model and spec.model not in agent.models:
        message = f"The agent {agent.name} does not use this model. Choose from: {', '.join(agent.models)}."
        raise Invalid("unknown_model", message)
    goes_on = earlier.agent == agent.name and earlier.model in agent.models
    choices = (
        [spec.model]
        if spec.model
        else [earlier.model if goes_on else agent.model, agent.model, *agent.models]
    )
    allowed = allowed_models(accounts, gateway.settings)
    model = (allowed_among(choices, allowed) or choices)[0]
    if refusal := refusal_of_model(accounts, model, gateway.settings):
        raise refusal
    return replace(
        spec,
        agent=agent.name,
        context="",
        from_member=not user.admin,
        model=model,
        allowed_models=allowed,
        params=(earlier.params or {}) if spec.params is None else spec.params,
        request_id=structlog.contextvars.get_contextvars().get("request_id"),
        traceparent=tracing.traceparent(),
    )


def _without_repeated_choice(spec: TurnSpec, earlier: TurnSpec) -> TurnSpec:
    """Drops an agent and a model that the request merely names again, if that agent has handed off since."""
    if spec.switch_agent or spec.agent != earlier.named_agent or spec.agent in ("", earlier.agent):
        return spec
    return replace(spec, agent="", model="" if spec.model == earlier.named_model else spec.model)


async def _spec_of_last_answer(conn: AsyncConnection, place: Place) -> TurnSpec:
    """Gives what is passed on by the answer that the turn replaces, or else by the last answer above it."""
    message, start = chat_messages.c, place.replaces or place.below or place.chat.leaf_id
    active_child = select(message.id).where(message.parent_id == start, message.is_active).correlate(None)
    parent = select(message.parent_id).where(message.id == start).correlate(None)
    query = (
        select(message.id, message.agent, turns.c.spec)
        .join(turns, turns.c.id == message.turn_id)
        .where(message.id.in_([start, active_child.scalar_subquery(), parent.scalar_subquery()]))
        .order_by(message.id < start, message.id)
    )
    if not (answer := (await conn.execute(query)).first()):
        # A client that has edited its list's first question starts again as the chat did.
        return await _passed_on_by_first(conn, place, turns.c.created_at)
    spec = msgspec.convert(answer.spec, TurnSpec)
    if place.question is None and answer.id >= start:
        return spec
    # A new version starts as the replaced answer did, whichever agent finished that.
    is_replaced = place.replaces is not None and answer.id >= start
    if is_replaced or answer.agent in (None, spec.agent):
        return _passed_on(spec)
    # After a handoff the chat goes on with the new agent, and so with that one's model.
    return replace(_passed_on(spec), agent=answer.agent, model="")


async def _spec_in_front(conn: AsyncConnection, place: Place) -> TurnSpec:
    """Gives what is passed on by the newest of the chat's live turns."""
    return await _passed_on_by_first(conn, place, turns.c.created_at.desc(), IS_LIVE)


async def _passed_on_by_first(
    conn: AsyncConnection, place: Place, order: ColumnElement[Any], *conditions: ColumnElement[bool]
) -> TurnSpec:
    of_chat = select(turns.c.spec).where(turns.c.chat_id == place.chat.id, *conditions)
    spec = await conn.scalar(of_chat.order_by(order).limit(1))
    return _passed_on(msgspec.convert(spec or {}, TurnSpec))


def _passed_on(spec: TurnSpec) -> TurnSpec:
    return TurnSpec(
        agent=spec.agent, model=spec.model, named_agent=spec.named_agent, named_model=spec.named_model
    )
