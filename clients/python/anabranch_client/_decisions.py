"""Builds the decisions that settle a waiting turn's tool calls."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from anabranch_client.inputs import CallDecision
from anabranch_client.models import WaitingCall

Call: TypeAlias = WaitingCall | str


def approvals(
    waiting: Iterable[WaitingCall], call: Call | None, *, approve: bool, reason: str | None = None
) -> list[CallDecision]:
    """Decides `call` or, if that is None, each of the waiting calls that needs an approval."""
    calls = [each for each in waiting if each.needs == "approval"] if call is None else [call]
    if not calls:
        raise ValueError("No call of this turn waits for an approval.")
    return [{"id": _id_of(each), "approve": approve, "reason": reason} for each in calls]


def result_for(call: Call, result: Any, is_error: bool) -> CallDecision:
    return {"id": _id_of(call), "result": result, "is_error": is_error}


def _id_of(call: Call) -> str:
    return call if isinstance(call, str) else call.id
