"""An OpenAI-compatible streaming server that says what a test tells it to, and is strict about histories."""

import asyncio
import inspect
import json
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from anabranch.testing.history import fault_in_history
from anabranch.testing.loopback import LoopbackServer
from anabranch.testing.steps import Break, Call, End, Finish, Raw, Refuse, Reply, Stale, Step, Think


@dataclass
class ModelRequest:
    """One request that the model was sent."""

    body: dict[str, Any]
    """The whole request, in the form of OpenAI's Chat Completions."""
    headers: Mapping[str, str] = field(repr=False)
    """Its HTTP headers."""
    port: int = field(repr=False)
    """The client's port, which tells whether a connection was reused."""
    usage: dict[str, int] | None = None
    """The made-up token counts that the reply reported."""
    finished: bool = False
    """Whether the reply was sent to its end."""
    closed: asyncio.Event = field(default_factory=asyncio.Event, repr=False)
    """Set when the reply is over, whether it finished or the client hung up."""
    closed_at: float | None = field(default=None, repr=False)
    """When that was, by `time.monotonic`."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages, each with `role` and `content`. The system prompt comes first."""
        return list(self.body["messages"])

    @property
    def system_prompt(self) -> str:
        """The text of the system message."""
        return "".join(each["content"] for each in self.messages if each["role"] == "system")

    @property
    def tools(self) -> list[str]:
        """The names of the tools that the model was offered."""
        return [each["function"]["name"] for each in self.body.get("tools", ())]

    @property
    def tool_results(self) -> list[str]:
        """The text of each tool result among the messages, oldest first."""
        return [each["content"] for each in self.messages if each["role"] == "tool"]


def echo(body: dict[str, Any]) -> str:
    question: str = next(each["content"] for each in reversed(body["messages"]) if each["role"] == "user")
    return "echo: " + question


class ScriptedModel(LoopbackServer):
    """A model that gives the replies that a test has scripted, in order, and records what it is sent."""

    requests: list[ModelRequest]
    """Every request so far, oldest first."""
    respond: Callable[[dict[str, Any]], Reply | Awaitable[Reply]]
    """Makes the reply from a request's body once the script is used up. Set it if the order is unknown."""

    def __init__(self, respond: Callable[[dict[str, Any]], Reply] = echo) -> None:
        super().__init__("/v1", "/chat/completions")
        self._respond_by_default = respond
        self.clear()

    def script(self, *replies: Reply) -> None:
        """Adds a reply for each of the next model calls.

        A reply is one step or a list of steps. A step is a piece of the answer as a `str`, a `Call`, `Think`,
        `Refuse` or `Finish`, a pause in seconds, or a `threading.Event` to wait for.
        """
        self._replies.extend([_steps_of(each) for each in replies])

    @property
    def unused(self) -> list[list[Step]]:
        """The scripted replies that no model call has taken yet."""
        return list(self._replies)

    def clear(self) -> None:
        """Forgets the script, the requests, and any `respond` that was set."""
        self._replies: deque[list[Step]] = deque()
        self.respond = self._respond_by_default
        self.requests = []
        # The reason and the messages of each history that a strict provider would refuse.
        self.refused: list[tuple[str, list[dict[str, Any]]]] = []

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        _, port = request.get_extra_info("peername", ("", 0))
        received = ModelRequest(body, request.headers.copy(), port)
        self.requests.append(received)
        try:
            steps = await self._reply_to(body)
            return await _Playback(request, received, len(self.requests)).play(steps)
        except ConnectionError:
            return web.Response()
        finally:
            received.closed_at = time.monotonic()
            received.closed.set()

    async def _reply_to(self, body: dict[str, Any]) -> list[Step]:
        if reason := fault_in_history(body):
            self.refused.append((reason, body["messages"]))
            return [Refuse(400, f"Invalid history: {reason}")]
        if self._replies:
            return self._replies.popleft()
        reply = self.respond(body)
        return _steps_of(await reply if inspect.isawaitable(reply) else reply)


def _steps_of(reply: Reply) -> list[Step]:
    steps = reply if isinstance(reply, list) else [reply]
    for step in steps:
        if not isinstance(step, Step):
            kind = f"{type(step).__module__}.{type(step).__qualname__}"
            raise TypeError(f"A {kind} is no step of a reply. Use a str, or a step from anabranch.testing.")
    return steps


class _Playback:
    """Streams one reply. Headers are withheld until there is something to send."""

    def __init__(self, request: web.Request, received: ModelRequest, number: int) -> None:
        self.request, self.received, self.number = request, received, number
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.calls = self.deltas = 0
        self.reason: str | None = None

    async def play(self, steps: list[Step]) -> web.StreamResponse:
        for step in steps:
            match step:
                case Break() | Stale():
                    if isinstance(step, Break):
                        await self.write(b": about to break\n\n")
                    if self.request.transport:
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

    async def take(self, step: Step) -> None:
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
            case threading.Event():
                # A thread that waited for it could not be cancelled.
                while not step.is_set():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            case int() | float():
                await asyncio.sleep(step)

    async def call(self, call: Call) -> None:
        text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        index, half = self.calls, len(text) // 2
        self.calls += 1
        head = {"name": call.name, "arguments": text[:half]}
        call_id = call.id or f"call_{self.number}_{index}"
        await self.delta(tool_calls=[{"index": index, "id": call_id, "type": "function", "function": head}])
        await self.delta(tool_calls=[{"index": index, "function": {"arguments": text[half:]}}])

    async def refuse(self, refusal: Refuse) -> web.StreamResponse:
        error = {"error": {"message": refusal.message, "code": refusal.code or refusal.status}}
        if not self.response.prepared:
            return web.json_response(error, status=refusal.status, headers=refusal.headers)
        await self.write(event(error))
        return self.response

    async def finish(self) -> None:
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

    async def delta(self, **delta: object) -> None:
        self.deltas += 1
        await self.write(event({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}))

    async def write(self, data: bytes) -> None:
        if not self.response.prepared:
            await self.response.prepare(self.request)
        await self.response.write(data)


def event(chunk: object) -> bytes:
    return f"data: {json.dumps(chunk)}\n\n".encode()
