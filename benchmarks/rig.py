"""The load: a model that speaks at a set pace, and the clients that listen. One clock times both."""

import asyncio
import itertools
import json
import re
import ssl
import statistics
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import aiohttp

# Opens one turn's stream, given its message.
Ask = Callable[[aiohttp.ClientSession, str], Awaitable[aiohttp.ClientResponse]]

_ORDER = re.compile(rb"order (\d+)!")
# A token is its number and a mark. A client counts marks in whatever it gets, so any wire format will do.
_MARK = b"^"
_TOKEN = re.compile(rb" t(\d+)\^")
_DISTINCT_TOKENS = 1000


def _http_chunk(data: bytes) -> bytes:
    return f"{len(data):x}\r\n".encode() + data + b"\r\n"


def _completion_chunk(delta: dict[str, object] | None, finish: str | None = None, **more: object) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "paced", "choices": choices}
    return _http_chunk(f"data: {json.dumps(chunk | more)}\n\n".encode())


_OPENING = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_OPENING += _completion_chunk({"role": "assistant", "content": ""})
_DELTAS = [_completion_chunk({"content": f" t{number}^"}) for number in range(_DISTINCT_TOKENS)]
_SUMMARY = _completion_chunk({"content": "They talked of many things. " * 40})


def answer_of(tokens: int) -> str:
    return "".join(f" t{number % _DISTINCT_TOKENS}^" for number in range(tokens))


def _closing(tokens: int, finish: str = "stop") -> bytes:
    usage = {"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": tokens + 10}
    last_chunks = _completion_chunk({}, finish) + _completion_chunk(None, usage=usage)
    return last_chunks + _http_chunk(b"data: [DONE]\n\n") + _http_chunk(b"")


def _tool_call() -> bytes:
    function = {"name": "current_time", "arguments": "{}"}
    call = {"index": 0, "id": f"call_{uuid4().hex[:16]}", "type": "function", "function": function}
    return _OPENING + _completion_chunk({"tool_calls": [call]}) + _closing(5, "tool_calls")


@dataclass
class Order:
    """What the model is to say for one message, and when it did."""

    message: str
    tokens: int
    gap: float
    # Say nothing more after the tokens, and keep the connection open.
    hold: bool
    # Say it all in one delta, which costs a server far less.
    at_once: bool
    # The model first calls `current_time` this many times, once in each request.
    tool_calls: int
    requested_at: list[float] = field(default_factory=list)
    sent_at: list[float] = field(default_factory=list)
    request_bytes: int = 0
    # How many tokens of earlier answers came with the message.
    past_tokens: int = 0
    hung_up: asyncio.Event = field(default_factory=asyncio.Event)
    hung_up_at: float = 0


@dataclass
class Timing:
    first_token: float
    lags: list[float]
    # The response's body.
    stream: bytes


class Rig:
    url: str
    http: aiohttp.ClientSession

    def __init__(self) -> None:
        # The variables that make a server trust the model's certificate.
        self.environment: dict[str, str] = {}
        self._orders: dict[int, Order] = {}
        self._numbers = itertools.count()
        # A request that holds no order is taken to ask for a summary.
        self.summaries = 0

    async def reconnect(self) -> None:
        """Drops the clients' open connections, so that the next turns make their own, as new visitors do."""
        await self.http.close()
        self.http = _new_session()

    def forget(self) -> None:
        """Frees the orders so far. None of them may be sent again."""
        self._orders.clear()

    def order(
        self, tokens: int, gap: float = 0, hold: bool = False, at_once: bool = False, tool_calls: int = 0
    ) -> Order:
        number = next(self._numbers)
        self._orders[number] = Order(f"order {number}!", tokens, gap, hold, at_once, tool_calls)
        return self._orders[number]

    async def turn(self, ask: Ask, order: Order, delay: float = 0) -> Timing:
        await asyncio.sleep(delay)
        started, arrivals, received = time.perf_counter(), [], []
        async with await ask(self.http, order.message) as response:
            response.raise_for_status()
            async for data in response.content.iter_any():
                arrivals += [time.perf_counter()] * data.count(_MARK)
                received.append(data)
        stream = b"".join(received)
        # Only the first so many: a server may repeat the whole answer at its end.
        numbers = list(map(int, _TOKEN.findall(stream)[: order.tokens]))
        if numbers != [number % _DISTINCT_TOKENS for number in range(order.tokens)]:
            raise LostTokens(f"{len(numbers)} of {order.tokens} tokens arrived, or not in order")
        lags = [got - sent for sent, got in zip(order.sent_at, arrivals, strict=False)]
        return Timing(arrivals[0] - started, lags, stream)

    async def first_token_ms(self, ask: Ask, turns: int = 25) -> float:
        """On an idle system, after three turns to warm it. The pauses vary so that no poll keeps step."""
        timings = [
            await self.turn(ask, self.order(3, 0.001), 0.03 + 0.017 * (n % 7)) for n in range(turns + 3)
        ]
        return 1000 * statistics.median(timing.first_token for timing in timings[3:])

    async def streams(self, ask: Ask, count: int, tokens: int = 400, gap: float = 0.02) -> list[Timing]:
        """Started evenly over 4 s."""
        turns = (self.turn(ask, self.order(tokens, gap), 4 * number / count) for number in range(count))
        timings = await asyncio.gather(*turns, return_exceptions=True)
        for timing in timings:
            if isinstance(timing, BaseException):
                raise timing
        return [timing for timing in timings if isinstance(timing, Timing)]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, ssl.SSLError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = await reader.readexactly(int(length[1])) if length else b""
                if not (asked := _ORDER.findall(body)):
                    self.summaries += 1
                    writer.write(_OPENING + _SUMMARY + _closing(240))
                    continue
                order = self._orders[int(asked[-1])]
                order.requested_at.append(time.perf_counter())
                if len(order.requested_at) <= order.tool_calls:
                    writer.write(_tool_call())
                    continue
                order.request_bytes, order.past_tokens = len(body), body.count(_MARK)
                await _speak(order, writer.transport)
                if order.hold:
                    with suppress(ConnectionError):
                        await reader.read()
                    order.hung_up_at = time.perf_counter()
                    order.hung_up.set()
        writer.close()


async def _speak(order: Order, transport: asyncio.WriteTransport) -> None:
    if transport.is_closing():
        raise ConnectionError
    transport.write(_OPENING)
    if order.at_once:
        order.sent_at += [time.perf_counter()] * order.tokens
        transport.write(_completion_chunk({"content": answer_of(order.tokens)}))
    else:
        await _say_tokens(order, transport)
    if transport.is_closing():
        raise ConnectionError
    if not order.hold:
        transport.write(_closing(order.tokens))


async def _say_tokens(order: Order, transport: asyncio.WriteTransport) -> None:
    """Keeps the pace with plain timers. A task that slept between tokens would cost the rig more."""
    loop, finished, started = asyncio.get_running_loop(), asyncio.Event(), time.perf_counter()

    def say(number: int) -> None:
        if number == order.tokens or transport.is_closing():
            finished.set()
            return
        order.sent_at.append(now := time.perf_counter())
        transport.write(_DELTAS[number % _DISTINCT_TOKENS])
        loop.call_later(started + (number + 1) * order.gap - now, say, number + 1)

    say(0)
    await finished.wait()


class LostTokens(Exception):
    pass


@asynccontextmanager
async def open_rig(tls: bool = False) -> AsyncIterator[Rig]:
    """With `tls`, the model is reached over HTTPS, as hosted providers are."""
    rig, context = Rig(), None
    with tempfile.TemporaryDirectory(prefix="anabranch-rig-") as folder:
        if tls:
            certificate, key = _self_signed_certificate(Path(folder))
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate, key)
            rig.environment = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(certificate))
        server = await asyncio.start_server(rig.serve, "127.0.0.1", 0, backlog=4096, ssl=context)
        rig.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        rig.http = _new_session()
        try:
            yield rig
        finally:
            server.close()
            await rig.http.close()


def _self_signed_certificate(folder: Path) -> tuple[Path, Path]:
    """Returns the files of a new certificate for 127.0.0.1 and of its key."""
    command = "openssl req -x509 -days 1 -subj /CN=rig -addext subjectAltName=IP:127.0.0.1 -out rig.crt"
    command += " -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout rig.key"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "rig.crt", folder / "rig.key"


def _new_session() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=300)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
