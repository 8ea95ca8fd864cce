"""A child's approval is given through each protocol, after every process was killed and Redis emptied."""

import asyncio

import pytest

from tests.agent_worker.agents.helpers import approval, decide
from tests.agent_worker.sub_agents.helpers import ask, play, requests_for
from tests.gateway.protocols.ai_sdk import CLIENT, Page, running_driver
from tests.gateway.protocols.clients import WRITE, ag_ui_question, node_reader
from tests.support.node import node_environment
from tests.support.processes import Cluster
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

AGENTS = '[agents.lead]\ndelegates = ["researcher"]\n[agents.researcher]\nask_before = ["write_note"]'
ANSWER = "Wrote. | At last."


class Family:
    """A lead with two children. One asks to write a note, and the other is in a model call meanwhile."""

    def __init__(self, cluster, stores, model):
        self.user, self._release = cluster.user(), asyncio.Event()
        self._processes, self._stores, self._model = cluster.processes, stores, model
        play(
            model,
            go=[[ask("write"), ask("slow")]],
            write=[WRITE, "Wrote."],
            slow=[[self._release, "At last."]],
        )

    async def restart_everything(self):
        await eventually(lambda: requests_for(self._model, "slow"))
        for process in self._processes:
            await process.kill()
        await self._stores.redis.flushdb()
        await asyncio.gather(*(process.start() for process in self._processes))

    async def release_the_slow_child_last(self):
        done = "SELECT 1 FROM turns WHERE parent_id IS NOT NULL AND status = 'done'"
        await eventually(lambda: self._stores.sql.fetchval(done), 60)
        self._release.set()

    async def outcome(self):
        """Gives the statuses of all turns, and how many changes were made to notes."""
        statuses = [row["status"] for row in await self._stores.sql.fetch("SELECT status FROM turns")]
        return statuses, await self._stores.sql.fetchval("SELECT count(*) FROM note_revisions")


@pytest.fixture
async def family(tmp_path, new_settings, model):
    settings = await new_settings()
    (tmp_path / "anabranch.toml").write_text(AGENTS)
    urls = {"database_url": settings.database_url, "redis_url": settings.redis_url}
    async with (
        Cluster(tmp_path, **urls, **stack_settings(model), lease_seconds=2) as cluster,
        Stack(settings) as stores,
    ):
        await cluster.start("gateway", "worker")
        yield Family(cluster, stores, model)


async def test_the_native_route(family):
    user = family.user
    async with user.start("go", agent="lead") as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]

    await family.restart_everything()

    async with user.resume(turn):
        await decide(user, turn.turn_id, approval(call))
        await family.release_the_slow_child_last()
        await turn.finish()
    assert (turn.answer, await family.outcome()) == (ANSWER, (["done"] * 3, 1))


@pytest.mark.parametrize(("version", "reloads"), [(6, False), (7, False), (7, True)])
async def test_the_ai_sdk(family, version, reloads):
    user = family.user
    options = {
        "id": "chat",
        "version": version,
        "url": user.url,
        "token": user.token,
        "body": {"agent": "lead"},
    }
    async with running_driver(await node_environment(CLIENT)) as drive:
        page = await Page(drive).do("open", messages=[], **options)
        await page.run("sendMessage", text="go")

        await family.restart_everything()

        if reloads:
            stored = await user.get("/api/ai-sdk/chat/messages")
            page = await Page(drive).do("open", messages=stored, **options)
        [asked] = page.parts("tool-write_note")
        assert (asked["state"], asked["input"]) == ("approval-requested", WRITE.arguments)
        await page.begin("addToolApprovalResponse", id=asked["approval"]["id"], approved=True)
        await family.release_the_slow_child_last()
        await page.until(
            lambda page: page.errors or (page.metadata["status"], page.status) == ("done", "ready")
        )

    assert (page.errors, page.texts) == ([], ["go", ANSWER])
    assert [part["state"] for part in page.parts("tool-write_note")] == ["output-available"]
    assert [part["output"] for part in page.parts("tool-ask_researcher")] == ["Wrote.", "At last."]
    assert await family.outcome() == (["done"] * 3, 1)


async def test_ag_ui(family):
    options = {"thread": "trip", "forwardedProps": {"agent": "lead"}}
    async with node_reader() as read:
        run = await read(family.user, "agUi", add=[ag_ui_question("go")], **options)
        [interrupt] = run.final["events"][-1]["outcome"]["interrupts"]

        await family.restart_everything()

        answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}
        run = read(family.user, "agUi", add=[], resume=[answer], **options)
        await family.release_the_slow_child_last()
        await run

    assert run.error is None
    messages = run.final["messages"]
    calls = [call["id"] for each in messages for call in each.get("toolCalls", ())]
    results = [each["toolCallId"] for each in messages if each["role"] == "tool"]
    assert (messages[-1]["content"], len(calls), sorted(results)) == (ANSWER, 3, sorted(calls))
    assert await family.outcome() == (["done"] * 3, 1)
