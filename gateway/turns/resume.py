"""Records the approvals and tool results that a waiting turn needs. The last one queues the turn again."""

from dataclasses import replace
from uuid import UUID

import msgspec
from sqlalchemy import func, insert, literal, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.state import Gateway
from gateway.turn_store import Turn, own_turn
from gateway.turns.screening import screened_decisions
from shared import audit, metrics
from shared.bus.wake import wake_one
from shared.chats import Message
from shared.chats.tree import append, read_session
from shared.chats.views import WaitingCall
from shared.db.engine import after_commit
from shared.db.tables import call_states, turns
from shared.errors import Conflict, Invalid, NotFound
from shared.text import cut
from shared.turns import state
from shared.turns.abort import announce_end
from shared.turns.calls import Decision
from shared.turns.ending import end_by_force, read_call_states
from shared.turns.spec import TurnSpec
from shared.turns.state import LockedTurn
from shared.turns.vault import Credentials, EncryptedCredentials


async def resume(
    gateway: Gateway,
    user: User,
    turn_id: UUID,
    decisions: dict[str, Decision],
    credentials: Credentials | None = None,
    spec: TurnSpec | None = None,
) -> bool:
    """Records all the decisions, by call id, or none. Returns whether they have queued the turn.

    If `spec` is given, it replaces the turn's spec.
    """
    await gateway.authenticator.verify(user)
    decisions = await screened_decisions(gateway, user, turn_id, decisions)
    most = gateway.settings.max_tool_result_bytes
    sealed = gateway.vault.encrypt(turn_id, credentials)
    async with gateway.db.transaction() as conn:
        await own_turn(conn, user.id, turn_id)
        turn = await state.lock_live_turn(conn, turn_id)
        if turn and (parent_id := turn.spec.parent_id):
            message = "A sub-agent's calls are settled through its parent. Resume that turn."
            raise Conflict("not_waiting", message, turn_id=str(parent_id))
        known = await read_call_states(conn, turn_id)
        waiting = (
            {call.id: call for call in turn.waiting_for or ()} if turn and not turn.abort_requested else {}
        )
        is_any_new = False
        for call_id, given in decisions.items():
            decision = _within_limit(given, most)
            if call_id in known and (earlier := known[call_id].decision):
                if earlier != replace(decision, attachments=()):
                    raise Conflict(
                        "already_decided", "This call has been decided otherwise.", call_id=call_id
                    )
            elif turn and call_id in waiting:
                await _record(conn, user, turn, waiting.pop(call_id), decision)
                is_any_new = True
            else:
                message = "The turn is not waiting for this call. Load the turn again."
                raise Conflict("not_waiting", message, call_id=call_id)
        if turn and sealed:
            await _renew_credentials(conn, turn_id, sealed)
        if turn and is_any_new:
            # The model has made any call that was required of it, and must now be free to answer.
            spec = spec or msgspec.structs.replace(turn.spec, must_call_tool=False, required_tool="")
            spec = msgspec.structs.replace(spec, groups=user.groups, from_member=not user.admin)
            if spec != turn.spec:
                await conn.execute(update(turns).where(turns.c.id == turn_id).values(spec=spec))
            await state.go_on_waiting(conn, turn, list(waiting.values()))
    if is_queued := is_any_new and not waiting:
        await wake_one(gateway.backends.redis, "turns", str(turn_id))
    return is_queued


async def end_with_results(
    gateway: Gateway, user: User, turn_id: UUID, decisions: dict[str, Decision]
) -> bool:
    """Stores the results that a turn waits for and ends it, for a client that sends its next question too.

    The turn ends as aborted, and the model remembers it. Approvals are ignored, so no call starts. Returns
    False, and changes nothing, if the turn is not waiting.
    """
    await gateway.authenticator.verify(user)
    decisions = await screened_decisions(gateway, user, turn_id, decisions)
    most = gateway.settings.max_tool_result_bytes
    async with gateway.db.transaction() as conn:
        await own_turn(conn, user.id, turn_id)
        turn = await state.lock_live_turn(conn, turn_id)
        if turn is None or turn.status != "waiting" or turn.abort_requested:
            return False
        for call in turn.waiting_for or ():
            if (decision := decisions.get(call.id)) and decision.settles == call.needs == "result":
                await _record(conn, user, turn, call, _within_limit(decision, most))
        await state.request_abort(conn, turn_id, keep=True)
        successor = await end_by_force(conn, turn)
    await announce_end(gateway.backends, turn_id, successor)
    return True


async def read_progress(gateway: Gateway, user: User, turn_id: UUID) -> tuple[Turn, TurnSpec, set[str]]:
    """Returns a turn, its spec, and the ids of the calls that have been decided."""
    async with gateway.db.connection() as conn:
        turn = await own_turn(conn, user.id, turn_id)
        spec = await conn.scalar(select(turns.c.spec).where(turns.c.id == turn_id))
        known = await read_call_states(conn, turn_id)
    if spec is None:
        raise NotFound("turn")
    return turn, msgspec.convert(spec, TurnSpec), {id_ for id_, call in known.items() if call.decision}


async def _renew_credentials(conn: AsyncConnection, turn_id: UUID, sealed: EncryptedCredentials) -> None:
    """Replaces the turn's tokens for these tool servers, and keeps its others."""
    kept = func.coalesce(turns.c.credentials, func.jsonb_build_object())
    renewed = kept.concat(literal(sealed, turns.c.credentials.type))
    await conn.execute(update(turns).where(turns.c.id == turn_id).values(credentials=renewed))


def _within_limit(decision: Decision, most_bytes: int) -> Decision:
    result = decision.result
    return replace(decision, result=result and replace(result, content=cut(result.content, most_bytes)))


async def _record(
    conn: AsyncConnection, user: User, turn: LockedTurn, call: WaitingCall, decision: Decision
) -> None:
    if decision.settles != call.needs:
        field = "approve" if call.needs == "approval" else "result"
        raise Invalid("invalid_request", f"This call needs `{field}`.", call_id=call.id)
    kept = replace(decision, attachments=())
    await conn.execute(insert(call_states).values(turn_id=turn.id, call_id=call.id, decision=kept))
    if decision.attachments:
        await _add_result_with_files(conn, turn, call, decision)
    outcome = "result" if call.needs == "result" else "approve" if decision.approve else "deny"
    after_commit(conn, metrics.DECISIONS.labels(outcome).inc)
    if call.needs == "approval":
        await audit.record(conn, user.id, f"call.{outcome}", f"{turn.id} {call.name}")


async def _add_result_with_files(
    conn: AsyncConnection, turn: LockedTurn, call: WaitingCall, decision: Decision
) -> None:
    """Stores a result that has files as a tool message now, so the worker loads them with the history."""
    stored = [message for message, _ in await read_session(conn, turn.session_id)]
    assert decision.result
    result = replace(decision.result, call_id=call.id)
    message = Message("tool", [result, *decision.attachments], agent=stored[-1].agent)
    await append(conn, turn.chat_id, [message], session_id=turn.session_id, turn_id=turn.id)
