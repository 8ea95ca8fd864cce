"""Runs one turn from the terminal: uploads its files, sends the message, asks for approvals, aborts."""

import json
import math
import uuid
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any, Unpack

from anabranch import terminal
from anabranch.errors import CommandError
from anabranch_client import Anabranch, ApiError, TurnEvent
from anabranch_client.inputs import CallDecision, SendOptions
from anabranch_client.models import TurnState, WaitingCall
from shared.text import clean

_NOBODY_TO_ASK = "The user could not be asked, since the command ran without a terminal."


def upload_attachment(client: Anabranch, path: Path) -> str:
    """Uploads a file as an attachment, and returns the attachment's id."""
    try:
        with path.open("rb") as file:
            stored = client.attachments.upload(clean(path.name), file)
    except (OSError, ApiError) as error:
        raise CommandError(f"Cannot attach {path}: {error}") from error
    if stored.unread:
        terminal.warn(f"{path} was only partly read. {stored.unread}")
    return stored.id


class AskedTurn:
    def __init__(self, client: Anabranch, message: str, **options: Unpack[SendOptions]) -> None:
        self._turns, self._message, self._options = client.turns, message, options
        self._idempotency_key = uuid.uuid4().hex
        self._accepted: TurnState | None = None

    @property
    def chat_id(self) -> str | None:
        return self._accepted.chat_id if self._accepted else None

    def events(self) -> Iterator[TurnEvent]:
        """Sends the message, and yields each event. A failure is the last event, and is not raised."""
        with self._turns.events(self._send(), timeout=math.inf) as stream:
            for event in stream:
                yield event
                if event.type == "error":
                    return

    def decide_open_calls(self) -> None:
        # The calls in an event may have been decided since, so they are fetched.
        while calls := self._turns.get(self._send()).calls:
            try:
                self._turns.resume(self._send(), [_decision(calls[0])])
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
                terminal.warn("That came too late: the call was decided elsewhere, or its turn has ended.")
                return

    def abort(self) -> str:
        """Ends the turn, and returns the status that it ended with."""
        return self._turns.abort(self._send()).status

    def _send(self) -> str:
        """Returns the turn's id. If Ctrl-C cut the first send short, the idempotency key finds its turn."""
        if not self._accepted:
            key = self._idempotency_key
            self._accepted = self._turns.send(self._message, idempotency_key=key, **self._options)
        return self._accepted.id


def _decision(call: WaitingCall) -> CallDecision:
    if not terminal.is_interactive():
        terminal.warn(f"Denied {call.name}: it needs approval, and there is no terminal to ask at.")
        return {"id": call.id, "approve": False, "reason": _NOBODY_TO_ASK}
    return {"id": call.id, "approve": terminal.confirm(f"Run {call.name} with {_spelt_out(call.arguments)}?")}


def _spelt_out(arguments: dict[str, Any]) -> str:
    """Returns a tool call's arguments as JSON, escaping characters that could hide or reorder text."""
    text = json.dumps(arguments, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
