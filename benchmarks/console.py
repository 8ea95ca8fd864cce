"""How smooth the console stays under a long answer and in a long chat.

    make console && .venv/bin/python -m benchmarks.console [--long-chat | --feed]

Chromium reads the real services, which a scripted model feeds. Takes about three minutes, or one
for the long chat alone. `--feed` only times how soon a change made elsewhere shows.
"""

import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import async_playwright, expect

from anabranch.testing.scripted_model import ScriptedModel
from shared.db.migrate import migrate
from tests.browser.page import Console, find_chromium
from tests.support.client import Client
from tests.support.processes import Cluster
from tests.support.servers import running_servers
from tests.support.stack import stack_settings

TOKEN_CHARACTERS = 4
TOKENS_A_SECOND = 1000
LINE = "A river may **leave** its bed and `join` it again {n} miles on."
CODE = "    flow_{n} = measure(river, 'upstream', {n})  # in litres\n"
SECTION = f"## Reach {{n}}\n\n{LINE} {LINE}\n\n- {LINE}\n- {LINE}\n\n```python\n{CODE * 3}```\n\n"
# An answer's opening, and the part that repeats.
SHAPES = {
    "mixed": ("", SECTION),
    "one list": ("", f"- {LINE}\n"),
    "one table": ("|n|text|\n|-|-|\n", f"|{{n}}|{LINE}|\n"),
    "one code block": ("```python\n", CODE),
    "one paragraph": ("", f"{LINE} "),
}
ENDED = ".stretch:last-child > .answer:last-child > footer .icon-button:last-child:not([aria-disabled])"
RECORD_FRAMES = """() => {
    const times = (window.frameTimes = []);
    const record = (time) => window.frameTimes === times && times.push(time) && requestAnimationFrame(record);
    requestAnimationFrame(record);
}"""


def reply(shape: str, tokens: int) -> list[str | float]:
    opening, part = SHAPES[shape]
    length = tokens * TOKEN_CHARACTERS
    text = (opening + "".join(part.format(n=n) for n in range(length // 40)))[:length]
    steps: list[str | float] = []
    for token in range(tokens):
        steps.append(text[token * TOKEN_CHARACTERS : (token + 1) * TOKEN_CHARACTERS])
        if token % 10 == 9:
            steps.append(10 / TOKENS_A_SECOND)
    return steps


@asynccontextmanager
async def frames(console: Console, name: str) -> AsyncIterator[None]:
    """Print the gaps between the frames that the page draws meanwhile."""
    devtools = await console.page.context.new_cdp_session(console.page)
    await devtools.send("Performance.enable")

    async def clocks() -> tuple[float, float]:
        metrics = {
            each["name"]: each["value"] for each in (await devtools.send("Performance.getMetrics"))["metrics"]
        }
        return metrics["ThreadTime"], metrics["Timestamp"]

    await console.page.evaluate(RECORD_FRAMES)
    before = await clocks()
    yield
    worked, passed = (end - start for start, end in zip(before, await clocks(), strict=True))
    times = await console.page.evaluate("window.frameTimes")
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    rate = 1000 / statistics.mean(gaps)
    p95 = statistics.quantiles(gaps, n=20)[-1]
    print(f"| {name} | {rate:.0f} | {p95:.0f} ms | {max(gaps):.0f} ms | {worked / passed:.0%} |", flush=True)


async def stream(console: Console, model: ScriptedModel, name: str, shape: str, tokens: int) -> None:
    model.script(reply(shape, tokens))
    await console.input.fill("Go on")
    async with frames(console, name):
        await console.input.press("Enter")
        # Playwright's own checks search the whole page, which would be measured too.
        for selector in (".working", ENDED):
            await console.page.wait_for_function(
                "(selector) => document.querySelector(selector)", arg=selector, polling=200, timeout=300_000
            )


async def fill_chat(user: Client, model: ScriptedModel, messages: int) -> str:
    """Starts a chat from a history, which is far quicker than asking each question."""
    model.respond = lambda body: SECTION.format(n=1)
    history = []
    for number in range(messages // 2):
        history.append({"role": "user", "content": f"Question {number}"})
        history.append({"role": "assistant", "content": SECTION.format(n=1)})
    response = await user.request("POST", "/api/chat", json={"messages": history[:-1], "stream": True})
    response.raise_for_status()
    chat_id: str = (await user.get("/v1/chats"))["items"][0]["id"]
    return chat_id


async def open_chat(console: Console, user: Client, chat_id: str) -> float:
    await console.page.goto("about:blank")
    started = time.perf_counter()
    await console.page.goto(f"{user.url}/#/chats/{chat_id}")
    await console.page.wait_for_function("() => document.querySelector('.answer')")
    return time.perf_counter() - started


async def time_changes_from_elsewhere(console: Console, user: Client) -> None:
    await console.ask("First")
    seconds = []
    for number in range(20):
        started = time.perf_counter()
        await user.post("/v1/turns", message=f"Elsewhere {number}", chat_id=console.chat_id, stream=False)
        await console.page.wait_for_function(
            "text => document.querySelector('.transcript').textContent.includes(text)",
            arg=f"Elsewhere {number}",
        )
        seconds.append(time.perf_counter() - started)
        await console.ended()
    median, most = statistics.median(seconds), max(seconds)
    print(f"A question from another device shows after {median:.2f} s (median), and {most:.2f} s at most.")


async def measure(console: Console, user: Client, model: ScriptedModel) -> None:
    print("| Case | Frames a second | 95th percentile gap | Longest gap | Main thread busy |")
    print("|---|---|---|---|---|")
    await stream(console, model, "2,000 tokens, mixed", "mixed", 2000)
    for shape in () if "--long-chat" in sys.argv else SHAPES:
        await console.open("New chat")
        await expect(console.questions).to_have_count(0)
        await stream(console, model, f"20,000 tokens, {shape}", shape, 20_000)

    await console.page.goto("about:blank")
    chats = [await fill_chat(user, model, messages) for messages in (20, 2000)]
    short, long = [min([await open_chat(console, user, chat) for _ in range(3)]) for chat in chats]
    await stream(console, model, "2,000 tokens after 2,000 messages", "mixed", 2000)
    async with frames(console, "scrolling back through those"):
        await console.page.wait_for_function(
            """() => {
                document.querySelector('.transcript').scrollBy(0, -400);
                return document.querySelector('.question > p').textContent === 'Question 0';
            }""",
            timeout=300_000,
        )
    await stream(console, model, "2,000 tokens with all of those loaded", "mixed", 2000)
    print(f"\nA chat of 2,000 messages opens in {long:.2f} s, {long / short:.1f} times as long as one of 20.")


async def main(database_url: str, redis_url: str, folder: Path) -> None:
    await migrate(database_url)
    async with ScriptedModel() as model, async_playwright() as playwright:
        settings = stack_settings(model) | {"user_turns_per_minute": 10**6, "user_tokens_per_day": 10**9}
        stores = {"database_url": database_url, "redis_url": redis_url}
        async with Cluster(folder, **stores, **settings, memory_tokens=20_000) as cluster:
            await cluster.start("gateway", "worker")
            user = cluster.user()
            page = await (await playwright.chromium.launch(executable_path=find_chromium())).new_page()
            await page.goto(f"{user.url}/#key={user.token}")
            if "--feed" in sys.argv:
                await time_changes_from_elsewhere(Console(page), user)
            else:
                await measure(Console(page), user, model)


if __name__ == "__main__":
    with running_servers() as servers, tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(servers.postgres_url, servers.redis_url, Path(folder)))
