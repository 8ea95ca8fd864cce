"""An OpenAI-compatible streaming server that says what a test tells it to, and is strict about histories.

A reply is a list of steps, or one step. A `str` is a content delta, a `float` a pause, and an
`asyncio.Event` a wait until it is set; the classes below are the other steps. Headers are withheld until
there is something to send. A finish reason, a usage chunk and `[DONE]` follow the last step.
"""

import asyncio
import inspect
import json
import time
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Think:
    text: str


@dataclass
class Call:
    name: str
    # A string is sent as it is, so it can be broken JSON.
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None


@dataclass
class Refuse:
    """An HTTP error or, once the stream has begun, an error event."""

    status: int
    message: str
    code: str | None = None
    headers: dict | None = None


@dataclass
class Raw:
    data: bytes


@dataclass
class Finish:
    """The finish reason, in place of `stop` or `tool_calls`."""

    reason: str


class Break:
    """Drop the connection, after the headers."""


class Stale:
    """Drop the connection with no reply begun, like a server that was already closing it."""


class End:
    """End the body cleanly here: no finish reason, no usage, no `[DONE]`."""


@dataclass
class Received:
    body: dict
    headers: dict
    # The client's port, which tells whether a connection was reused.
    port: int
    usage: dict | None = None
    finished: bool = False
    # Set when the reply is over, whether it finished or the client hung up.
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    closed_at: float | None = None


def echo(body):
    return "echo: " + next(each["content"] for each in reversed(body["messages"]) if each["role"] == "user")


class ScriptedModel:
    def __init__(self):
        self.clear()

    def script(self, *replies):
        self._replies.extend(replies)

    def clear(self):
        self._replies = deque()
        self.respond = echo
        self.requests = []
        # (the reason, the messages) for each history that a strict provider would refuse.
        self.refused = []

    async def __aenter__(self):
        app = web.Application(client_max_size=256 * 2**20)
        app.router.add_post("/v1/chat/completions", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        body = await request.json()
        received = Received(body, request.headers.copy(), request.transport.get_extra_info("peername")[1])
        self.requests.append(received)
        try:
            if reason := fault_in_history(body):
                self.refused.append((reason, body["messages"]))
                reply = Refuse(400, f"Invalid history: {reason}")
            else:
                reply = self._replies.popleft() if self._replies else self.respond(body)
                reply = await reply if inspect.isawaitable(reply) else reply
            playback = _Playback(request, received, len(self.requests))
            return await playback.play(reply if isinstance(reply, list) else [reply])
        except ConnectionError:
            return web.Response()
        finally:
            received.closed_at = time.monotonic()
            received.closed.set()


class _Playback:
    def __init__(self, request, received, number):
        self.request, self.received, self.number = request, received, number
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.calls = self.deltas = 0
        self.reason = None

    async def play(self, steps):
        for step in steps:
            match step:
                case Break() | Stale():
                    if isinstance(step, Break):
                        await self.write(b": about to break\n\n")
                    self.request.transport.close()
                    return self.response
                case End():
                    await self.write(b"")
                    return self.response
                case Refuse():
                    return await self.refuse(step)
                case _:
                    await self.take(step)
        await self.finish()
        return self.response

    async def take(self, step):
        match step:
            case str():
                await self.delta(content=step)
            case Think(text):
                await self.delta(reasoning_content=text)
            case Call():
                await self.call(step)
            case Raw(data):
                await self.write(data)
            case Finish(reason):
                self.reason = reason
            case asyncio.Event():
                await step.wait()
            case _:
                await asyncio.sleep(step)

    async def call(self, call):
        text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        index, half = self.calls, len(text) // 2
        self.calls += 1
        head = {"name": call.name, "arguments": text[:half]}
        call_id = call.id or f"call_{self.number}_{index}"
        await self.delta(tool_calls=[{"index": index, "id": call_id, "type": "function", "function": head}])
        await self.delta(tool_calls=[{"index": index, "function": {"arguments": text[half:]}}])

    async def refuse(self, refusal):
        error = {"error": {"message": refusal.message, "code": refusal.code or refusal.status}}
        if not self.response.prepared:
            return web.json_response(error, status=refusal.status, headers=refusal.headers)
        await self.write(event(error))
        return self.response

    async def finish(self):
        prompt = len(json.dumps(self.received.body["messages"], ensure_ascii=False)) // 4 + self.number % 7
        completion = self.deltas + 1 + self.number % 5
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        reason = self.reason or ("tool_calls" if self.calls else "stop")
        await self.write(event({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
        self.received.usage = usage
        await self.response.write_eof(event({"choices": [], "usage": usage}) + b"data: [DONE]\n\n")
        self.received.finished = True

    async def delta(self, **delta):
        self.deltas += 1
        await self.write(event({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}))

    async def write(self, data):
        if not self.response.prepared:
            await self.response.prepare(self.request)
        await self.response.write(data)


def event(chunk):
    return f"data: {json.dumps(chunk)}\n\n".encode()


_MAY_FOLLOW = {
    None: {"system", "user"},
    "system": {"user"},
    "user": {"assistant"},
    "assistant": {"user", "tool"},
    "tool": {"tool", "assistant"},
}


def fault_in_history(body):
    """Why the strictest of providers would refuse these messages, if it would."""
    previous, awaited, ids = None, [], []
    for message in body["messages"]:
        role, calls = message["role"], message.get("tool_calls") or []
        if role not in _MAY_FOLLOW[previous]:
            return f"a {role} message follows {previous or 'nothing'}"
        if not message.get("content") and not calls:
            return f"an empty {role} message"
        if calls and not body.get("tools"):
            return "tool calls in a request without tools"
        if role == "tool":
            if not awaited or message["tool_call_id"] != awaited.pop(0):
                return "a result that does not answer the next call"
        elif awaited:
            return "a call without its result"
        awaited += [call["id"] for call in calls]
        ids += [call["id"] for call in calls]
        previous = role
    if len(ids) != len(set(ids)):
        return "two calls with one id"
    if awaited or previous not in ("user", "tool"):
        return "nothing is left for the model to answer"
    return None
