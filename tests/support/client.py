"""One user of the HTTP API, and a stream as a correct front end would read it."""

import json
import time
from contextlib import asynccontextmanager

import httpx
import jwt

JWT_SECRET = "a secret that only these tests use, 0123456789"
LAST_EVENTS = ("turn_done", "aborted", "error")


def loopback_client(seconds):
    # It speaks no TLS, so it is spared the reading of the authorities.
    return httpx.AsyncClient(timeout=seconds, limits=httpx.Limits(max_connections=None), verify=False)


def token_for(user_id, admin=False, **claims):
    claims = {"sub": user_id, "exp": int(time.time()) + 3600, "scope": "admin" if admin else ""} | claims
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, JWT_SECRET)


class Transcript:
    """The events of one turn, over any number of connections."""

    def __init__(self):
        self.events = []
        self.cursor = None
        self.answer = ""
        self.comments = 0
        self._lines = None

    def attach(self, response):
        self._lines = response.aiter_lines()

    async def next(self):
        cursor = None
        async for line in self._lines:
            if line.startswith(":"):
                self.comments += 1
            elif line.startswith("id: "):
                cursor = line.removeprefix("id: ")
            elif line.startswith("data: "):
                return self._apply(cursor, json.loads(line.removeprefix("data: ")))
        raise AssertionError(f"the stream ended cleanly after {self.types}")

    async def until(self, *types):
        while (event := await self.next())["type"] not in types:
            assert event["type"] not in LAST_EVENTS, f"the turn ended with {event}"
        return event

    async def until_answer(self, text):
        while self.answer != text:
            assert (event := await self.next())["type"] not in LAST_EVENTS, f"the turn ended with {event}"

    async def finish(self):
        """Read to the end, and check the promise: one last event, and the answer that was stored."""
        await self.until(*LAST_EVENTS)
        await self.expect_nothing_more()
        assert self.answer == self.result["answer"]
        return self

    async def expect_nothing_more(self):
        assert not [line async for line in self._lines if line]

    def _apply(self, cursor, event):
        assert cursor, f"{event} has no id"
        self.cursor = cursor
        self.events.append(event)
        if event["type"] == "answer_delta":
            self.answer += event["text"]
        elif event["type"] == "reset":
            self.answer = "".join(
                each["content"] for each in event["messages"] if each["role"] == "assistant"
            )
        return event

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    types = property(lambda self: [event["type"] for event in self.events])
    last = property(lambda self: self.events[-1])
    result = property(lambda self: self.last["result"])
    turn_id = property(lambda self: self.events[0]["turn_id"])
    chat_id = property(lambda self: self.events[0]["chat_id"])
    question_id = property(lambda self: self.events[0]["user_message_id"])
    answer_id = property(lambda self: self.result["message_id"])


class Client:
    def __init__(self, http, url, user_id, token):
        self.http, self.url, self.id, self.token = http, url, user_id, token

    def at(self, url):
        """The same user on another gateway."""
        return Client(self.http, url, self.id, self.token)

    async def request(self, method, path, headers=None, **options):
        return await self.http.request(method, self.url + path, headers=self._headers(headers), **options)

    async def call(self, method, path, **options):
        """The JSON of a request that must succeed."""
        response = await self.request(method, path, **options)
        assert response.is_success, (response.status_code, response.text)
        return response.json() if response.content else None

    async def get(self, path, /, **params):
        return await self.call("GET", path, params=params)

    async def post(self, path, /, **body):
        return await self.call("POST", path, json=body)

    async def delete(self, path, /, **params):
        return await self.call("DELETE", path, params=params)

    async def refusal(self, method, path, **options):
        """The status and code of a request that must fail."""
        response = await self.request(method, path, **options)
        assert response.is_error, (response.status_code, response.text)
        error = response.json()["error"]
        assert error["message"]
        return response.status_code, error["code"]

    @asynccontextmanager
    async def open(self, method, path, headers=None, transcript=None, **options):
        async with self.http.stream(
            method, self.url + path, headers=self._headers(headers), **options
        ) as response:
            assert response.status_code == 200, (response.status_code, await response.aread())
            transcript = transcript or Transcript()
            transcript.attach(response)
            yield transcript

    @asynccontextmanager
    async def start(self, message, headers=None, **body):
        """Send a message, and hold its stream open just after `turn_started`."""
        async with self.open("POST", "/v1/turns", headers, json={"message": message, **body}) as turn:
            await turn.until("turn_started")
            yield turn

    def resume(self, turn):
        headers = {"Last-Event-ID": turn.cursor}
        return self.open("GET", f"/v1/turns/{turn.turn_id}/events", headers, transcript=turn)

    async def ask(self, message, headers=None, **body):
        async with self.start(message, headers, **body) as turn:
            return await turn.finish()

    async def edit(self, message_id, message, **body):
        return await self._whole("POST", f"/v1/messages/{message_id}/edit", json={"message": message, **body})

    async def regenerate(self, message_id, **body):
        return await self._whole("POST", f"/v1/messages/{message_id}/regenerate", json=body)

    async def replay(self, turn_id):
        return await self._whole("GET", f"/v1/turns/{turn_id}/events")

    async def abort(self, turn_id, **body):
        return await self.post(f"/v1/turns/{turn_id}/abort", **body)

    async def messages(self, chat_id):
        return (await self.get(f"/v1/chats/{chat_id}/messages", limit=1000))["items"]

    async def texts(self, chat_id):
        return [message["content"] for message in await self.messages(chat_id)]

    async def _whole(self, method, path, **options):
        async with self.open(method, path, **options) as turn:
            return await turn.finish()

    def _headers(self, headers):
        return {"Authorization": f"Bearer {self.token}", **(headers or {})}
