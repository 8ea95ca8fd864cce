"""Plugins in services that are real processes, with logs and traces."""

from pathlib import Path

import pytest

from anabranch.testing.steps import Call
from tests.agent_worker.agents.helpers import approval, decide, results
from tests.support.processes import Cluster
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually
from tests.system.plugins import guard
from tests.system.plugins.guard import CARD
from tests.system.plugins.protocols import PROTOCOLS, Conversation, places_with
from tests.system.test_traces import receiver

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path, settings, model, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    stores = {"database_url": settings.database_url, "redis_url": settings.redis_url}
    return Cluster(tmp_path, **stores, **stack_settings(model), plugins=guard.__name__, lease_seconds=2)


async def test_a_card_is_in_no_log_or_trace(cluster, settings, model, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    async with receiver(monkeypatch) as spans, cluster, Stack(settings) as stores:
        await cluster.start("gateway", "worker", log_level="debug")
        for protocol in PROTOCOLS:
            model.script([Call("look_up"), Call("look_up", {"who": "tool_result raises"})], "Found.")
            talk = Conversation(cluster.user(), protocol, [f"Earlier {CARD}", "Noted"])
            assert "Found." in (await talk.send(f"Mine is {CARD}", extra=f"Page {CARD}")).text
            assert (await Conversation(talk.user, protocol).send(f"input raises {CARD}")).status_code == 422
        await eventually(
            lambda: sum(span["name"] == "invoke_agent default" for span in spans) == len(PROTOCOLS)
        )
        assert await places_with(CARD, stores, model) == []

    traces, logs = str(spans), "".join(file.read_text() for file in tmp_path.glob("*.log"))
    assert "Mine is [card]" in traces and logs.count("plugin_raised") >= 2 * len(PROTOCOLS)
    assert CARD not in traces + logs


async def test_an_approved_tool_runs_at_most_once_when_its_worker_is_killed(cluster, model, tmp_path):
    payments = tmp_path / "payments"
    model.script(Call("pay", {"log": str(payments)}), "Unsure.")
    async with cluster:
        _, doomed = await cluster.start("gateway", "worker")
        user = cluster.user()
        async with user.start("Pay.") as turn:
            [call] = (await turn.until("turn_waiting"))["calls"]
            assert not payments.exists()
            await decide(user, turn.turn_id, approval(call))
            await eventually(lambda: payments.exists() and payments.read_text())
            await doomed.kill()
            await cluster.start("worker")
            await turn.finish()

    assert (payments.read_text(), turn.answer) == ("paid\n", "Unsure.")
    assert "unknown" in results(turn)[call["id"]]
