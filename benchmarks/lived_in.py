"""The measurements that every system gets. Each turn is a returning user's, in a chat with a history."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import aiohttp
import psutil

from benchmarks.ours import cpu_seconds, cpu_seconds_since
from benchmarks.rig import Ask, LostTokens, Order, Rig, Timing

EXCHANGES = 8
PAST_TOKENS = 150

TOKENS = 400
GAP_SECONDS = 0.02
RAMP_SECONDS = 4
MAX_MEDIAN_LAG_MS = 25
MAX_P99_LAG_MS = 150
MAX_P99_FIRST_TOKEN_MS = 1000

_FIRST_TOKEN_ROUNDS, _TURNS_A_ROUND = 5, 5
_TOOL_TURNS, _TOOL_WARM_UPS, _TOOL_CALLS = 12, 2, 6
_PREPARED_AT_ONCE = 6


@dataclass
class Chat:
    ask: Ask
    # Deletes whatever follows the history. A chat that has no such function is used only once.
    rewind: Callable[[], Awaitable[None]] | None = None
    # Shows the client the stream of an exchange that becomes a part of the history.
    remember: Callable[[bytes], None] | None = None


@dataclass
class Server:
    new_chat: Callable[[], Awaitable[Chat]]
    # Every process whose CPU time counts, by name.
    pids: dict[str, int]
    exchanges: int = EXCHANGES


@dataclass
class Load:
    """What a number of simultaneous streams did to a server, and to the rig."""

    streams: int
    # Microseconds a token, by process.
    cpu: dict[str, float]
    median_lag_ms: float
    p99_lag_ms: float
    p99_first_token_ms: float
    failure: Exception | None
    # In the busiest second: the rig's share of one core, and how busy all cores were.
    rig_share: float
    machine_share: float
    # How far the model fell behind its own pace, at the 99th percentile.
    rig_delay_ms: float

    @property
    def held(self) -> bool:
        return (
            not self.failure
            and self.median_lag_ms <= MAX_MEDIAN_LAG_MS
            and self.p99_lag_ms <= MAX_P99_LAG_MS
            and self.p99_first_token_ms <= MAX_P99_FIRST_TOKEN_MS
        )

    @property
    def rig_is_limit(self) -> bool:
        """A rig that sends late also reads late, and that counts as the server's lag."""
        return self.rig_share >= 0.9 or self.rig_delay_ms >= MAX_P99_LAG_MS / 2

    def complete(self) -> "Load":
        """Returns the load, or raises if it lost a stream, since its costs are then of no use."""
        if self.failure:
            raise RuntimeError(f"One of {self.streams} streams was lost.") from self.failure
        return self


class LivedIn:
    """One server's users. Their histories are made through the server's own API, and that is not timed.

    A single turn always gets a chat that has had nothing but its history. Loads need hundreds of chats, so
    they reuse chats, from which the measured turn is deleted. The model checks the history of each turn.
    """

    def __init__(self, rig: Rig, server: Server) -> None:
        self._rig = rig
        self._server = server
        self._rewound: list[Chat] = []
        self._used: list[Chat] = []

    async def warm_up(self) -> None:
        """Lets the server load and compile the code that streams tokens."""
        for _ in range(8):
            await self._rig.turn((await self._server.new_chat()).ask, self._rig.order(1000))

    async def new_chats(self, count: int) -> list[Chat]:
        chats = []

        async def add_chat() -> None:
            chats.append(chat := await self._server.new_chat())
            for _ in range(self._server.exchanges):
                timing = await self._rig.turn(chat.ask, self._rig.order(PAST_TOKENS, at_once=True))
                if chat.remember:
                    chat.remember(timing.stream)

        await _run_all(add_chat() for _ in range(count))
        return chats

    async def reused_chats(self, count: int) -> list[Chat]:
        await self._rig.reconnect()
        used, self._used = self._used, []
        await _run_all(chat.rewind() for chat in used if chat.rewind)
        chats = self._rewound + [chat for chat in used if chat.rewind]
        chats += await self.new_chats(count - len(chats))
        self._rewound = chats[count:]
        return chats[:count]

    async def wait_until_idle(self) -> None:
        self._rig.forget()
        async with asyncio.timeout(120):
            while True:
                before = cpu_seconds(self._server.pids)
                await asyncio.sleep(0.3)
                if sum(cpu_seconds_since(before, self._server.pids).values()) < 0.035:
                    return

    async def single_turn(self, chat: Chat, pause: float, tool_calls: int = 0) -> tuple[Order, Timing]:
        order = self._rig.order(3, 0.001, tool_calls=tool_calls)
        timing = await self._rig.turn(chat.ask, order, pause)
        self._check(order)
        self._used.append(chat)
        return order, timing

    async def tool_step_ms(self) -> float:
        """Returns the median time from one model request of a tool loop to the next."""
        chats = await self.new_chats(_TOOL_WARM_UPS + _TOOL_TURNS)
        await self.wait_until_idle()
        orders = [(await self.single_turn(chat, 0.05, _TOOL_CALLS))[0] for chat in chats][_TOOL_WARM_UPS:]
        return 1000 * median(end - start for order in orders for start, end in pairwise(order.requested_at))

    async def load(self, streams: int) -> Load:
        chats = await self.reused_chats(streams)
        await self.wait_until_idle()
        return await self.stream_into(chats)

    async def stream_into(self, chats: list[Chat]) -> Load:
        """Runs one long turn in each chat. They start evenly over the ramp, on new connections."""
        await self._rig.reconnect()
        orders = [self._rig.order(TOKENS, GAP_SECONDS) for _ in chats]
        turns = (
            self._long_turn(chat, order, RAMP_SECONDS * number / len(chats))
            for number, (chat, order) in enumerate(zip(chats, orders, strict=True))
        )
        before = cpu_seconds(self._server.pids)
        # A garbage collection in the rig would count as the server's lag.
        gc.disable()
        try:
            shares, results = await asyncio.gather(_shares_at_the_peak(), asyncio.gather(*turns))
        finally:
            gc.enable()
        used = cpu_seconds_since(before, self._server.pids)
        timings = [each for each in results if isinstance(each, Timing)]
        failure = next((each for each in results if not isinstance(each, Timing)), None)
        if not timings:
            raise RuntimeError(f"All {len(chats)} streams were lost.") from failure
        lags = [lag for timing in timings for lag in timing.lags]
        return Load(
            len(chats),
            {name: seconds / len(lags) * 1e6 for name, seconds in used.items()},
            1000 * median(lags),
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

    async def _long_turn(self, chat: Chat, order: Order, delay: float) -> Timing | Exception:
        try:
            timing = await self._rig.turn(chat.ask, order, delay)
        except (LostTokens, aiohttp.ClientError, TimeoutError) as error:
            # The turn may still be running, so the chat is not used again.
            return error
        self._check(order)
        self._used.append(chat)
        return timing

    def _check(self, order: Order) -> None:
        if order.past_tokens != (expected := self._server.exchanges * PAST_TOKENS):
            raise RuntimeError(f"The model got {order.past_tokens} tokens of history, not {expected}.")
        if order.tool_calls and len(order.requested_at) != order.tool_calls + 1:
            raise RuntimeError(f"{order.tool_calls} tool calls took {len(order.requested_at)} requests.")


async def first_tokens_ms(systems: dict[str, LivedIn]) -> dict[str, float]:
    """Returns each system's median time to the first token, over 25 single turns.

    The systems take turns in short rounds, so that a change in the machine's speed affects them alike.
    A round begins with a turn that is not timed, as the system has been idle since its last round.
    """
    count = _FIRST_TOKEN_ROUNDS * (1 + _TURNS_A_ROUND)
    chats = {name: await users.new_chats(count) for name, users in systems.items()}
    for users in systems.values():
        await users.wait_until_idle()
    times: dict[str, list[float]] = {name: [] for name in systems}
    for _ in range(_FIRST_TOKEN_ROUNDS):
        for name, users in systems.items():
            await users.single_turn(chats[name].pop(), pause=0.03)
            for _ in range(_TURNS_A_ROUND):
                # The pauses vary, so that no poll in a server keeps step with the turns.
                _, timing = await users.single_turn(chats[name].pop(), 0.03 + 0.017 * (len(times[name]) % 7))
                times[name].append(timing.first_token)
    return {name: 1000 * median(seconds) for name, seconds in times.items()}


async def _run_all(jobs: Iterable[Awaitable[object]]) -> None:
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


def _p99_ms(seconds: Iterable[float]) -> float:
    ordered = sorted(seconds)
    return 1000 * ordered[len(ordered) * 99 // 100]
