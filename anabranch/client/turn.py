"""The client side of one turn: sends the message, resumes the event stream, approves calls, aborts."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path

from anabranch import terminal
from anabranch.client.api import Api, Json, ResponseError, Unreachable
from anabranch.errors import CommandError
from shared.text import clean

LAST_EVENTS = {"turn_done", "aborted", "error"}
RESUME_SECONDS = 60
_RETRY_PAUSE_SECONDS = 0.25
# The gateway answers once the file has been read.
_UPLOAD_SECONDS = 150
_NOBODY_TO_ASK = "The user could not be asked, since the command ran without a terminal."


def upload_attachment(api: Api, path: Path) -> str:
    """Uploads a file as an attachment, and returns the attachment's id."""
    try:
        with path.open("rb") as file:
            stored = api.call(
                "POST",
                "/v1/attachments",
                params={"name": clean(path.name)},
                content=file,
                timeout=_UPLOAD_SECONDS,
            )
    except (OSError, ResponseError) as error:
        raise CommandError(f"Cannot attach {path}: {error}") from error
    if stored["unread"]:
        terminal.warn(f"{path} was only partly read. {stored['unread']}")
    return str(stored["id"])


class TurnClient:
    def __init__(self, api: Api, message: str, **options: object) -> None:
        """`options` are extra fields of the `POST /v1/turns` body. Those that are None are omitted."""
        self._api = api
        fields = {"message": message, **options, "stream": False}
        self._body = json.dumps({name: value for name, value in fields.items() if value is not None})
        self._idempotency_key = uuid.uuid4().hex
        self._accepted: Json = {}
        self._cursor = ""

    @property
    def chat_id(self) -> str | None:
        return self._accepted.get("chat_id")

    def events(self) -> Iterator[Json]:
        """Send the message, and yield each event once, up to the last."""
        path = f"{self._send()}/events"
        deadline = None
        while True:
            failure: Unreachable | ResponseError = Unreachable("The stream ended before the turn did.")
            try:
                for event in self._read(path):
                    deadline = None
                    yield event
                    if event["type"] in LAST_EVENTS:
                        return
            except (Unreachable, ResponseError) as error:
                if isinstance(error, ResponseError) and error.status < 500:
                    raise
                failure = error
            deadline = deadline or time.monotonic() + RESUME_SECONDS
            if time.monotonic() > deadline:
                raise failure
            time.sleep(_RETRY_PAUSE_SECONDS)

    def open_calls(self) -> list[Json]:
        """Fetches the tool calls that the turn is waiting on now. Those in an event may be stale."""
        return list(self._api.call("GET", self._send())["calls"] or ())

    def decide(self, call_id: str, **decision: object) -> None:
        self._api.call("POST", f"{self._send()}/resume", json={"calls": [{"id": call_id, **decision}]})

    def abort(self) -> str:
        """End the turn, and return the status that it ended with."""
        return str(self._api.call("POST", f"{self._send()}/abort", json={})["status"])

    def _send(self) -> str:
        """Creates the turn if necessary and returns its URL path. An idempotency key makes retries safe."""
        if not self._accepted:
            headers = {"Content-Type": "application/json", "Idempotency-Key": self._idempotency_key}
            self._accepted = self._api.call("POST", "/v1/turns", content=self._body, headers=headers)
        return f"/v1/turns/{self._accepted['id']}"

    def _read(self, path: str) -> Iterator[Json]:
        headers = {"Last-Event-ID": self._cursor} if self._cursor else {}
        with self._api.stream("GET", path, headers=headers) as response:
            cursor = self._cursor
            for line in _whole_lines(response.iter_bytes()):
                if line.startswith(b"id:"):
                    cursor = line[3:].strip().decode()
                elif line.startswith(b"data:"):
                    self._cursor = cursor
                    yield json.loads(line[5:])


def decide_open_calls(turn: TurnClient) -> None:
    while calls := turn.open_calls():
        try:
            turn.decide(calls[0]["id"], **_decision(calls[0]))
        except ResponseError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            terminal.warn("That came too late: the call was decided elsewhere, or its turn has ended.")
            return


def _decision(call: Json) -> Json:
    if not terminal.is_interactive():
        terminal.warn(f"Denied {call['name']}: it needs approval, and there is no terminal to ask at.")
        return {"approve": False, "reason": _NOBODY_TO_ASK}
    return {"approve": terminal.confirm(f"Run {call['name']} with {_spelt_out(call['arguments'])}?")}


def _spelt_out(arguments: Json) -> str:
    """Returns a tool call's arguments as JSON, escaping characters that could hide or reorder text."""
    text = json.dumps(arguments, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # httpx's iter_lines also breaks at U+2028, which JSON may hold, and yields a last line that was cut off.
    parts: list[bytes] = []
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*parts, end])
            parts.clear()
        parts.append(rest)
