"""Builds the decisions that settle a waiting turn's tool calls."""

from collections.abc import Iterable
from typing import Any, TypeAlias
from uuid import UUID

from anabranch_client.inputs import CallDecision
from anabranch_client.models import TurnState, WaitingCall

Call: TypeAlias = WaitingCall | str
Turn: TypeAlias = TurnState | str | UUID


def approvals(
    waiting: Iterable[WaitingCall], call: Call | None, *, approve: bool, reason: str | None = None
) -> list[CallDecision]:
    """Decides `call` or, if that is None, each of the waiting calls that needs an approval."""
    calls = [each for each in waiting if each.needs == "approval"] if call is None else [call]
    if not calls:
        raise ValueError("No call of this turn waits for an approval.")
    return [{"id": id_of(each), "approve": approve, "reason": reason} for each in calls]


def result_for(call: Call, result: Any, is_error: bool) -> CallDecision:
    return {"id": id_of(call), "result": result, "is_error": is_error}


def calls_of(turn: Turn, call: Call | None) -> list[WaitingCall]:
    if isinstance(turn, TurnState):
        return turn.calls
    if call is None:
        # Fetching the turn's calls could approve one that the user has not been shown.
        raise ValueError("With a turn's id, also give the id of the call.")
    return []


def id_of(thing: Call | Turn) -> str:
    return str(thing) if isinstance(thing, str | UUID) else thing.id
