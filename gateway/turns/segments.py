"""Returns a new turn's first segment, or resumes a waiting turn and returns its next segment."""

from msgspec.structs import replace

from gateway.auth.authenticator import User
from gateway.state import Gateway
from gateway.streaming.segments import Segment, read_segment
from gateway.turns.accept import Accepted
from gateway.turns.histories import unanswered
from gateway.turns.resume import resume
from gateway.turns.screening import screened_request
from shared.accepting import TurnRequest
from shared.errors import Conflict
from shared.turns.calls import Decision


async def first_segment(gateway: Gateway, user: User, accepted: Accepted) -> Segment:
    if not accepted.spec.given_rounds:
        return Segment(turn=accepted.turn, spec=accepted.spec)
    async with gateway.db.connection() as conn:
        return await read_segment(conn, user, accepted.turn.id, 0)


async def resume_segment(
    gateway: Gateway,
    user: User,
    waiting: Segment,
    decisions: dict[str, Decision],
    asked: TurnRequest,
) -> Segment:
    """Settles all the calls that a segment waits for, and returns the next segment.

    These clients send their tools and options with every request, so the turn continues with the newest.
    """
    if missing := [call.id for call in waiting.turn.calls if call.id not in decisions]:
        raise unanswered(missing)
    await asked.check(gateway.acceptor, user)
    asked = await screened_request(gateway, user, waiting.turn.id, asked)
    spec = replace(
        waiting.spec,
        instructions=asked.instructions,
        tools=asked.tools,
        must_call_tool=asked.must_call_tool,
        required_tool=asked.required_tool,
        params=asked.params or {},
        output_schema=asked.output_schema,
        append_only=asked.append_only,
        askable_servers=asked.askable_servers,
        context=asked.context or waiting.spec.context,
        max_own_calls=asked.max_own_calls,
        on_disconnect=asked.on_disconnect,
        uncounted_rounds=len(waiting.before) + len(waiting.rounds),
        protocol=replace(asked.protocol, echoes=[*waiting.spec.protocol.echoes, *asked.protocol.echoes]),
    )
    if not await resume(gateway, user, waiting.turn.id, decisions, asked.credentials, spec):
        raise not_waiting()
    return waiting.following(spec)


def not_waiting() -> Conflict:
    return Conflict("not_waiting", "No answer is waiting for these calls any more. Ask again.")
