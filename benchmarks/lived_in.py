"""The lived-in load: each turn comes from a returning user, into a chat that has a history."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from statistics import median

import aiohttp
import psutil

from benchmarks.ours import Ours, cpu_seconds, run_ours
from benchmarks.returning_user import NATIVE, ReturningUser
from benchmarks.rig import Ask, LostTokens, Order, Rig, Timing, answer_of

EXCHANGES = 8
PAST_TOKENS = 150
TOKENS = 400
GAP_SECONDS = 0.02
RAMP_SECONDS = 4
MAX_LAG_MS = 250
MAX_FIRST_TOKEN_MS = 1000

_PREPARED_AT_ONCE = 6


@dataclass
class Chat:
    ask: Ask
    # Takes out whatever follows the history. A chat that cannot be rewound is used only once.
    rewind: Callable[[], Awaitable[None]] | None
    # Has a client that keeps the history take note of the latest exchange.
    remember: Callable[[], Awaitable[None]] | None = None


@dataclass
class Server:
    new_chat: Callable[[], Awaitable[Chat]]
    # Every process that is charged for, by name.
    pids: dict[str, int]
    # If it does not, the client sends the history with each message.
    stores_chats: bool = True


@dataclass
class Step:
    """What one number of streams did to a server, and to the rig."""

    streams: int
    # Microseconds a token, by process.
    cpu: dict[str, float]
    lag_ms: float
    first_token_ms: float
    failure: BaseException | None
    # In the busiest second: the rig's share of one core, and how busy all cores were.
    rig_share: float
    machine_share: float
    # How far the model fell behind its own pace.
    rig_delay_ms: float

    @property
    def held(self) -> bool:
        return not self.failure and self.lag_ms <= MAX_LAG_MS and self.first_token_ms <= MAX_FIRST_TOKEN_MS

    @property
    def rig_is_limit(self) -> bool:
        """A rig that speaks late also reads late, and that counts as the server's lag."""
        return self.rig_share >= 0.9 or self.rig_delay_ms >= MAX_LAG_MS / 2


class LivedIn:
    """One server's users. Each history is made once, through the server's own API, and is not timed."""

    def __init__(self, rig: Rig, server: Server) -> None:
        self._rig = rig
        self._server = server
        self._ready: list[Chat] = []
        self._used: list[Chat] = []

    async def warm_up(self) -> None:
        """Lets a server compile and load what a token needs."""
        await _each(self._rig.turn(chat.ask, self._rig.order(TOKENS)) for chat in await self._take(6))

    async def first_token_ms(self, turns: int = 25) -> float:
        """Gives the median on an idle system, after three turns. The pauses vary, so no poll keeps step."""
        chats, times = await self._take(turns + 3), []
        await self._settle()
        for number, chat in enumerate(chats):
            order = self._rig.order(3, 0.001)
            times.append((await self._rig.turn(chat.ask, order, 0.03 + 0.017 * (number % 7))).first_token)
            _check_history([order])
        return 1000 * median(times[3:])

    async def streams(self, count: int) -> Step:
        chats = await self._take(count)
        await self._settle()
        orders = [self._rig.order(TOKENS, GAP_SECONDS) for _ in chats]
        turns = (
            self._turn(chat, order, RAMP_SECONDS * number / count)
            for number, (chat, order) in enumerate(zip(chats, orders, strict=True))
        )
        before = self._cpu_seconds()
        # A collection in the rig would count as the server's lag.
        gc.disable()
        try:
            shares, *results = await asyncio.gather(_shares_at_the_peak(), *turns)
        finally:
            gc.enable()
        used = {name: seconds - before[name] for name, seconds in self._cpu_seconds().items()}
        timings = [each for each in results if isinstance(each, Timing)]
        failure = next((each for each in results if not isinstance(each, Timing)), None)
        if not timings:
            raise RuntimeError(f"None of {count} streams ended well.") from failure
        _check_history(order for order in orders if order.sent_at)
        lags = [lag for timing in timings for lag in timing.lags]
        return Step(
            count,
            {name: seconds / len(lags) * 1e6 for name, seconds in used.items()},
            _p99_ms(lags),
            _p99_ms(timing.first_token for timing in timings),
            failure,
            *shares,
            _p99_ms(
                sent - order.sent_at[0] - number * GAP_SECONDS
                for order in orders
                for number, sent in enumerate(order.sent_at)
            ),
        )

    async def _turn(self, chat: Chat, order: Order, delay: float) -> Timing | Exception:
        try:
            return await self._rig.turn(chat.ask, order, delay)
        except (LostTokens, aiohttp.ClientError, TimeoutError) as error:
            # Its turn may still be running.
            chat.rewind = None
            return error

    async def _take(self, count: int) -> list[Chat]:
        """Gives chats that hold the history and nothing more."""
        await self._rig.reconnect()
        rewindable = [chat for chat in self._used if chat.rewind]
        await _each(chat.rewind() for chat in rewindable)
        self._ready += rewindable
        await _each(self._add_chat() for _ in range(count - len(self._ready)))
        self._used, self._ready = self._ready[:count], self._ready[count:]
        await self._rig.reconnect()
        return self._used

    async def _add_chat(self) -> None:
        chat = await self._server.new_chat()
        for _ in range(EXCHANGES if self._server.stores_chats else 0):
            await self._rig.turn(chat.ask, self._rig.order(PAST_TOKENS, at_once=True))
            if chat.remember:
                await chat.remember()
        self._ready.append(chat)

    async def _settle(self) -> None:
        """Waits for the end of whatever the server still loads or tidies."""
        self._rig.forget()
        async with asyncio.timeout(120):
            while True:
                before = sum(self._cpu_seconds().values())
                await asyncio.sleep(0.5)
                if sum(self._cpu_seconds().values()) - before < 0.06:
                    return

    def _cpu_seconds(self) -> dict[str, float]:
        return {name: cpu_seconds([pid]) for name, pid in self._server.pids.items()}


def named_pids(ours: Ours) -> dict[str, int]:
    services = {process.kind: process.pid for process in ours.cluster.processes}
    return services | {"Postgres": ours.stores.postgres.pid, "Redis": ours.stores.redis.pid}


@asynccontextmanager
async def run_anabranch(rig: Rig, services: Iterable[str]) -> AsyncIterator[Server]:
    async with run_ours(rig, *services) as ours:
        yield reached_by(rig, ours, NATIVE)


def reached_by(rig: Rig, ours: Ours, route: str) -> Server:
    async def new_chat() -> Chat:
        user = ReturningUser(rig, ours.cluster.of("gateway")[0].url, route, answer_of(PAST_TOKENS))
        return Chat(user.ask, user.rewind, user.remember)

    return Server(new_chat, named_pids(ours))


async def _each(jobs: Iterable[Awaitable[object]]) -> None:
    waiting = iter(jobs)

    async def work() -> None:
        for job in waiting:
            await job

    await asyncio.gather(*(work() for _ in range(_PREPARED_AT_ONCE)))


async def _shares_at_the_peak() -> tuple[float, float]:
    """Looks at every second, since a server may work hardest as turns start or end."""
    rig, machine = [], []
    psutil.cpu_percent()
    for _ in range(int(RAMP_SECONDS + TOKENS * GAP_SECONDS) - 1):
        started, used = time.perf_counter(), time.process_time()
        await asyncio.sleep(1)
        rig.append((time.process_time() - used) / (time.perf_counter() - started))
        machine.append(psutil.cpu_percent() / 100)
    return max(rig), max(machine)


def _check_history(orders: Iterable[Order]) -> None:
    for order in orders:
        if order.past_tokens != EXCHANGES * PAST_TOKENS:
            raise RuntimeError(
                f"The model got {order.past_tokens} tokens of history, not {EXCHANGES * PAST_TOKENS}."
            )


def _p99_ms(seconds: Iterable[float]) -> float:
    ordered = sorted(seconds)
    return 1000 * ordered[len(ordered) * 99 // 100]
