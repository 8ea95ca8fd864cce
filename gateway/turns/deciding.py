"""Decides what a request leaves open: its agent, its model and the rest of its spec."""

import asyncio
from dataclasses import replace

import msgspec
import structlog
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.state import Gateway
from gateway.turns.limits import check_json_size
from gateway.turns.targets import Place
from shared import tracing
from shared.db.tables import chat_messages, turns
from shared.errors import Invalid, TooLarge
from shared.limits.accounts import choose_model
from shared.output_schema import validator_for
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
        try:
            await asyncio.to_thread(validator_for, spec.output_schema)
        except Exception as error:
            problem = str(error).partition("\n")[0][:300]
            raise Invalid("invalid_schema", f"`output_schema` is no JSON Schema: {problem}") from None


def check_context(context: str, limits: Limits) -> None:
    if len(context.encode()) > limits.max_context_bytes:
        message = f"A context may have at most {limits.max_context_bytes:,} bytes. Send less."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_CONTEXT_BYTES")


async def complete_spec(
    conn: AsyncConnection, gateway: Gateway, user: User, spec: TurnSpec, place: Place, *, is_held: bool
) -> TurnSpec:
    """Fills in the spec from the turn that this one follows or replaces, or else from the defaults."""
    # A first token should not wait for a query that cannot change anything.
    earlier = TurnSpec()
    if place.question is None or (has_choice(gateway, spec) and not place.in_new_chat):
        earlier = await (_spec_in_front(conn, place) if is_held else _spec_of_last_answer(conn, place))
    spec = replace(
        spec,
        follows_handoffs=is_held and not (spec.agent or spec.model),
        timezone=spec.timezone or place.chat.timezone,
    )
    return following(gateway, user, spec, earlier, place.chat.agent)


def has_choice(gateway: Gateway, spec: TurnSpec) -> bool:
    """Tells whether the turn's agent or model may depend on its chat."""
    return len(gateway.agents) > 1 or (len(gateway.models) > 1 and not spec.model)


def following(
    gateway: Gateway, user: User, spec: TurnSpec, earlier: TurnSpec, chats_agent: str | None
) -> TurnSpec:
    """Gives the spec with its agent, model and params, for a turn that follows the earlier one."""
    usable = (
        name
        for name in (earlier.agent, chats_agent)
        if name in gateway.agents and gateway.agents[name].is_open_to(user.org)
    )
    agent = gateway.agent_for(user, spec.agent or next(usable, None) or DEFAULT_AGENT)
    if spec.model and spec.model not in agent.models:
        message = f"The agent {agent.name} does not use this model. Choose from: {', '.join(agent.models)}."
        raise Invalid("unknown_model", message)
    goes_on = earlier.agent == agent.name and earlier.model in agent.models
    choices = (
        [spec.model]
        if spec.model
        else [earlier.model if goes_on else agent.model, agent.model, *agent.models]
    )
    return replace(
        spec,
        agent=agent.name,
        context="",
        from_member=not user.admin,
        model=choose_model(choices, spec.allowed_models),
        params=(earlier.params or {}) if spec.params is None else spec.params,
        request_id=structlog.contextvars.get_contextvars().get("request_id"),
        traceparent=tracing.traceparent(),
    )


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
        return TurnSpec()
    spec = msgspec.convert(answer.spec, TurnSpec)
    if place.question is None and answer.id >= start:
        return spec
    # After a handoff the chat goes on with the new agent, and so with that one's model.
    was_handed_over = answer.agent not in (None, spec.agent)
    return TurnSpec(agent=answer.agent) if was_handed_over else TurnSpec(agent=spec.agent, model=spec.model)


async def _spec_in_front(conn: AsyncConnection, place: Place) -> TurnSpec:
    """Gives what is passed on by the newest of the chat's live turns."""
    newest = select(turns.c.spec).where(turns.c.chat_id == place.chat.id, IS_LIVE)
    spec = await conn.scalar(newest.order_by(turns.c.created_at.desc()).limit(1))
    return TurnSpec(agent=spec["agent"], model=spec["model"])
