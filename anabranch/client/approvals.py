"""Asks whoever is at the terminal whether a waiting turn's calls may run."""

import json
from http import HTTPStatus

from anabranch import terminal
from anabranch.client.api import Json, Refused
from anabranch.client.turn import Turn

_NOBODY_TO_ASK = "The user could not be asked, since the command ran without a terminal."


def decide_open_calls(turn: Turn) -> None:
    while calls := turn.open_calls():
        try:
            turn.decide(calls[0]["id"], **_decision(calls[0]))
        except Refused as refusal:
            if refusal.status != HTTPStatus.CONFLICT:
                raise
            terminal.warn("That came too late: the call was decided elsewhere, or its turn has ended.")
            return


def _decision(call: Json) -> Json:
    if not terminal.is_interactive():
        terminal.warn(f"Denied {call['name']}: it needs approval, and there is no terminal to ask at.")
        return {"approve": False, "reason": _NOBODY_TO_ASK}
    return {"approve": terminal.confirm(f"Run {call['name']} with {_spelt_out(call['arguments'])}?")}


def _spelt_out(arguments: Json) -> str:
    """Gives all of the arguments, with escapes for the characters that hide or reorder text."""
    text = json.dumps(arguments, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
