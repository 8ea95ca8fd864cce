"""One heavy user at a time beside an ordinary one: `python -m benchmarks.neighbours [CASE ...]`.

Each case has services and stores of its own, with the default settings. The heavy user prepares, the ordinary
one's first tokens are timed on the idle system, and then again while the heavy one is at work. The memory of
a gateway or a worker includes that of its child processes.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import quantiles

import aiohttp
import psutil
import uvloop

from anabranch.local.ports import free_port
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call
from benchmarks.ours import Ours, run_ours
from benchmarks.rig import LostTokens, Rig, open_rig
from benchmarks.search.rig import import_notes, wait_for_index
from shared.background import cancel_all
from tests.support import heavy_loads
from tests.support.attachments import attach
from tests.support.client import Client, token_for
from tests.support.heavy_loads import DrainingModel, memory_with_children
from tests.support.waiting import eventually

MIB = 2**20
_MOST_SLOWDOWN = 3
_MOST_GROWTH_MB = 200
_PLAIN_SCHEMA = {"type": "object"}
_ROOT = Path(__file__).parents[1]
_MCP_SERVER = _ROOT / "tests/agent_worker/tools/mcp_server.py"

_FILL_CHATS = """
    WITH chat AS (
        INSERT INTO chats (uid, user_id, title, leaf_id)
        SELECT gen_random_uuid(), $1, 'Filled', n * 51 + 1000050 FROM generate_series(0, $2::int - 1) n
        RETURNING id, leaf_id - 50 AS root
    )
    INSERT INTO chat_messages (id, chat_id, parent_id, uid, session_id, role, content)
    SELECT root + n, id, nullif(root + n - 1, root - 1), gen_random_uuid(), gen_random_uuid(),
        CASE WHEN n = 0 THEN 'system' WHEN n % 2 = 1 THEN 'user' ELSE 'assistant' END,
        repeat('some words ', 400)
    FROM chat, generate_series(0, 50) n
"""
_FILL_LEDGER = """
    INSERT INTO ledger (id, user_id, purpose, model, status, prompt_tokens, estimated, created_at)
    SELECT gen_random_uuid(), $1, 'answer', 'paced', 'done', 10, false, now() - (n + 3000) * interval '1 min'
    FROM generate_series(1, $2::int) n
"""

Work = Callable[[], Awaitable[None]]


@dataclass
class HeavyUser:
    """Each case is a method that prepares, and returns what each of the user's clients does over and over."""

    client: Client
    ours: Ours
    http: aiohttp.ClientSession
    model: ScriptedModel
    drain: DrainingModel
    scale: float
    outcomes: Counter[object] = field(default_factory=Counter)

    async def uploads(self) -> list[Work]:
        piece, numbers = random.Random(1).randbytes(MIB // 4), iter(range(10**6))

        async def file() -> AsyncIterator[bytes]:
            yield b"%PDF-1.4\n"
            for _ in range(self._scaled(120)):
                yield piece

        return [lambda: self._request("PUT", f"/v1/notes/{next(numbers)}.pdf", data=file())] * 32

    async def downloads(self) -> list[Work]:
        await self._put_long_note()
        return [lambda: self._request("GET", "/v1/notes/long.txt", read=False)] * 32

    async def mcp(self) -> list[Work]:
        self._call_each_turn([Call("crm__flood", {"megabytes": self._scaled(400)})])
        return [self._turn]

    async def searches(self) -> list[Work]:
        await self._fill(_FILL_CHATS, 400)
        return [lambda: self._request("GET", "/v1/chats?q=nowhere")] * 32

    async def reports(self) -> list[Work]:
        await self._fill(_FILL_LEDGER, 200_000)
        return [lambda: self._request("GET", "/v1/usage?group_by=hour")] * 32

    async def pages(self) -> list[Work]:
        await self._put_long_note()
        pages = [self._scaled(450) + number for number in range(8)]
        self._call_each_turn([Call("read_note", {"path": "long.txt", "page": page}) for page in pages])
        return [self._turn] * 16

    async def rebuilds(self) -> list[Work]:
        notes = {
            f"{n}.md": f"Note {n} is about rivers and their branches. " * 20 for n in range(self._scaled(100))
        }
        await import_notes(self.client, notes)
        await wait_for_index(self.client)

        async def rebuild() -> None:
            await self._request("POST", "/v1/index/rebuild")
            await asyncio.sleep(1)

        return [rebuild]

    async def images(self) -> list[Work]:
        """Sixteen chats have 20 large images each, and are sent one question after another."""
        photo = await asyncio.to_thread(heavy_loads.noisy_photo, self._scaled(1568))
        ids = [await attach(self.client, "photo.jpg", photo) for _ in range(20)]

        async def client() -> Work:
            first = await self.client.ask("Look.", attachments=ids[:10], model="drain")
            await self.client.ask("And these.", attachments=ids[10:], chat_id=first.chat_id, model="drain")
            return lambda: self._drained_turn(chat_id=first.chat_id)

        return [await client() for _ in range(16)]

    async def pixels(self) -> list[Work]:
        """Sixteen users of one organisation upload a PNG of 64 megapixels."""
        png = await asyncio.to_thread(heavy_loads.blank_png, self._scaled(8000))
        path = "/v1/attachments?name=large.png"
        return [partial(self._request, "POST", path, token=token, data=png) for token in _colleagues(16)]

    async def schemas(self) -> list[Work]:
        """Sixteen users of one organisation send a recursive schema that takes gigabytes to apply."""
        self.drain.answer, schema = heavy_loads.DEEP_ANSWER, heavy_loads.RECURSIVE_SCHEMA
        return [partial(self._drained_turn, token, output_schema=schema) for token in _colleagues(16)]

    async def plugins(self) -> list[Work]:
        """Hooks and tools raise, hang, block their threads or return 100 MB. All turns have hooks."""
        failing = [Call("misbehave", {"how": how}) for how in ("raises", "blocks", "floods")]
        self._call_each_turn([*failing, Call("hang")] * 4)
        refused = [self._refused_turn(how) for how in ("raises", "hangs", "blocks", "floods")]
        pauses = random.Random(1)

        async def out_of_step(work: Work) -> None:
            await asyncio.sleep(3 * pauses.random())
            await work()

        return [partial(out_of_step, work) for work in [self._turn] * 4 + refused * 20]

    async def floods(self) -> list[Work]:
        """A hook and a tool build 100 MB anew, each once a second, which holds the GIL meanwhile."""
        self._call_each_turn([Call("misbehave", {"how": "builds"})])

        async def turn() -> None:
            await asyncio.gather(self._turn(), asyncio.sleep(1))

        return [turn, self._refused_turn("builds")]

    def _refused_turn(self, how: str) -> Work:
        return partial(self._request, "POST", "/v1/turns", json={"message": f"hook {how}"})

    async def _drained_turn(self, token: str | None = None, **fields: object) -> None:
        body = {"message": "Go on.", "model": "drain", **fields}
        await self._request("POST", "/v1/turns", token=token, json=body)

    def _scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    async def _fill(self, statement: str, count: int) -> None:
        await self.ours.sql.execute(statement, self.client.id, self._scaled(count))
        await self.ours.sql.execute("VACUUM ANALYZE")

    async def _put_long_note(self) -> None:
        text = "some words é\n" * self._scaled(16_000_000 // 14 + 30_000)
        await self.client.call("PUT", "/v1/notes/long.txt", content=text.encode())

    def _call_each_turn(self, calls: list[Call]) -> None:
        def respond(body: dict) -> list[Call] | str:
            last = body["messages"][-1]
            if last["role"] == "user":
                return calls
            self.outcomes[f"result {last['content'][:18]!r}"] += 1
            return "Done."

        self.model.respond = respond

    async def _turn(self) -> None:
        self.model.requests.clear()
        await self._request("POST", "/v1/turns", json={"message": "Go on.", "model": "scripted"})

    async def _request(
        self, method: str, path: str, read: bool = True, token: str | None = None, **body: object
    ) -> None:
        headers = {"Authorization": f"Bearer {token or self.client.token}"}
        try:
            async with self.http.request(method, self.client.url + path, headers=headers, **body) as response:
                self.outcomes[response.status] += 1
                if not response.ok:
                    await asyncio.sleep(1)
                elif read:
                    await response.read()
                else:
                    await asyncio.Event().wait()
        except aiohttp.ClientError:
            self.outcomes["cut off"] += 1
            await asyncio.sleep(1)


def _colleagues(count: int) -> list[str]:
    return [token_for(f"heavy-{number}", org_id="heavy") for number in range(count)]


CASES = (
    "uploads",
    "downloads",
    "mcp",
    "searches",
    "reports",
    "pages",
    "rebuilds",
    "images",
    "pixels",
    "schemas",
    "plugins",
    "floods",
)


async def neighbours(rig: Rig, cases: Sequence[str] = CASES, scale: float = 1, seconds: float = 12) -> None:
    missed = [case for case in cases if not await _meets_targets(rig, case, scale, seconds)]
    print(f"missed the targets: {', '.join(missed)}" if missed else "every case met the targets")


async def _meets_targets(rig: Rig, case: str, scale: float, seconds: float) -> bool:
    async with _heavy_user(rig, case, scale) as heavy:
        services = {each.kind: each.pid for each in heavy.ours.cluster.processes}
        await rig.first_token_ms(heavy.ours.asker(), turns=3)
        resting = {kind: _memory(kind, pid) for kind, pid in services.items()}
        time_turn = partial(_schema_turn if case == "schemas" else _first_token, rig, heavy.ours)
        await time_turn()
        clients = await getattr(heavy, case)()
        await heavy.ours.sql.execute("CHECKPOINT")
        growth = dict.fromkeys(services, 0.0)

        async def watch_memory() -> None:
            for kind, pid in services.items():
                memory = await asyncio.to_thread(_memory, kind, pid)
                growth[kind] = max(growth[kind], (memory - resting[kind]) / 1e6)
            await asyncio.sleep(0.05)

        # Finding a service's children has a cost, which the idle times must bear too.
        tasks = [asyncio.create_task(_repeat(watch_memory))]
        try:
            idle_ms, idle_errors, _ = await _ordinary_turns(time_turn, seconds / 2)
            tasks += [asyncio.create_task(_repeat(work)) for work in clients]
            busy_ms, errors, turns = await _ordinary_turns(time_turn, seconds)
            for task in filter(asyncio.Task.done, tasks):
                task.result()
        finally:
            await cancel_all(*tasks)
    errors += idle_errors
    timed = "whole turn with a schema" if case == "schemas" else "first token"
    print(
        f"{case}: p95 {timed} {busy_ms:.0f} ms, {busy_ms / idle_ms:.1f} times the idle {idle_ms:.0f} ms; "
        f"{errors} errors in {turns} turns\n"
        f"  growth: {', '.join(f'{kind} {mb:.0f} MB' for kind, mb in growth.items())}\n"
        f"  the heavy user's answers: {dict(heavy.outcomes)}",
        flush=True,
    )
    return busy_ms <= _MOST_SLOWDOWN * idle_ms and not errors and max(growth.values()) <= _MOST_GROWTH_MB


def _memory(kind: str, pid: int) -> int:
    # The indexer's children hold its models, whose size does not depend on the load.
    return psutil.Process(pid).memory_info().rss if kind == "indexer" else memory_with_children(pid)


async def _repeat(work: Work) -> None:
    while True:
        await work()


async def _first_token(rig: Rig, ours: Ours) -> float:
    return (await rig.turn(ours.asker(), rig.order(3, 0.001))).first_token


async def _schema_turn(rig: Rig, ours: Ours) -> float:
    """Times a turn with a plain schema to its end, since an answer is checked after its last token."""
    started = time.perf_counter()
    async with await ours.asker(model="scripted", output_schema=_PLAIN_SCHEMA)(
        rig.http, "Go on."
    ) as response:
        response.raise_for_status()
        if b"turn_done" not in await response.read():
            raise LostTokens("the turn did not end with an answer")
    return time.perf_counter() - started


async def _ordinary_turns(
    time_turn: Callable[[], Awaitable[float]], seconds: float
) -> tuple[float, int, int]:
    """Starts a turn every 70 ms, however slow the last one is. Returns their p95 in ms, errors and count."""
    count = round(seconds / 0.07)

    async def turn(number: int) -> float:
        await asyncio.sleep(0.07 * number)
        return await time_turn()

    times = []
    for timing in await asyncio.gather(*map(turn, range(count)), return_exceptions=True):
        if not isinstance(timing, BaseException):
            times.append(1000 * timing)
        elif not isinstance(timing, aiohttp.ClientError | LostTokens):
            raise timing
    return quantiles(times, n=20)[-1], count - len(times), count


@asynccontextmanager
async def _heavy_user(rig: Rig, case: str, scale: float) -> AsyncIterator[HeavyUser]:
    # Elsewhere the indexer would embed the long note throughout, and no time would be idle.
    kinds = ["gateway", "worker"] + ["indexer"] * (case in ("uploads", "rebuilds"))
    with tempfile.TemporaryDirectory(prefix="anabranch-neighbours-") as folder:
        async with (
            ScriptedModel() as model,
            DrainingModel() as drain,
            _mcp_server(Path(folder), case == "mcp") as servers,
        ):
            config = Path(folder, "anabranch.toml")
            model.respond = lambda body: "{}"
            models = (
                f'[models.scripted]\nbase_url = "{model.url}"\n'
                f'[models.drain]\nbase_url = "{drain.url}"\nvision = true\ncontext_window = 200000\n'
            )
            plugins = ""
            if case in ("plugins", "floods"):
                rig.environment["PYTHONPATH"] = str(_ROOT)
                plugins = 'plugins = ["benchmarks.unruly_plugin"]\nhook_seconds = 3\ntool_seconds = 3\n'
            await asyncio.to_thread(config.write_text, plugins + models + servers)
            async with run_ours(rig, *kinds, config=config, jwt_org_claim="org_id") as ours:
                yield HeavyUser(ours.cluster.user("heavy"), ours, rig.http, model, drain, scale)


@asynccontextmanager
async def _mcp_server(folder: Path, wanted: bool) -> AsyncIterator[str]:
    """Runs the tests' MCP server if it is wanted, and gives its lines for the settings file."""
    if not wanted:
        yield ""
        return
    port = free_port()
    server = await asyncio.create_subprocess_exec(sys.executable, _MCP_SERVER, folder, str(port))
    try:
        await eventually(lambda: psutil.Process(server.pid).net_connections("tcp"), seconds=60)
        yield f'[mcp_servers.crm]\nurl = "http://127.0.0.1:{port}/mcp"\n'
    finally:
        server.kill()
        await server.wait()


async def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="of the heavy user's files and rows")
    parser.add_argument("--seconds", type=float, default=12, help="that the heavy user is at work")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case named {unknown.pop()}")
    async with open_rig() as rig:
        await neighbours(rig, options.cases or CASES, options.scale, options.seconds)


if __name__ == "__main__":
    uvloop.run(_main())
