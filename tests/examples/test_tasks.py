"""Runs examples/tasks as its README does: each part is a process, and oidc-provider signs the users in."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from anabranch.local.ports import free_port
from anabranch.testing.steps import Call
from tests.agent_worker.agents.helpers import approval, decide, offered, results
from tests.support.client import Client
from tests.support.node import node_environment
from tests.support.processes import Cluster
from tests.support.serving import serving
from tests.support.stack import stack_settings

EXAMPLE = Path(__file__).parents[2] / "examples" / "tasks"
CARD = "4242 4242 4242 4242"


def test_the_assistant_has_under_60_lines():
    assert (
        sum(len((EXAMPLE / name).read_text().splitlines()) for name in ("assistant.py", "anabranch.toml"))
        < 60
    )


def copy_example(folder, app_port, identity_port):
    for name in ("app.py", "assistant.py", "anabranch.toml", "sign_in.py"):
        text = (EXAMPLE / name).read_text()
        (folder / name).write_text(
            text.replace(":9000", f":{app_port}").replace(":9100", f":{identity_port}")
        )


@pytest.mark.slow
async def test_the_assistant_acts_as_the_signed_in_user(tmp_path, monkeypatch, new_settings, model):
    app_port, identity_port = free_port(), free_port()
    app, issuer = f"http://127.0.0.1:{app_port}", f"http://127.0.0.1:{identity_port}"
    copy_example(tmp_path, app_port, identity_port)
    monkeypatch.setenv("TASKS_SECRET", os.urandom(24).hex())
    node = await node_environment(EXAMPLE / "identity") | {"PORT": str(identity_port)}
    stores = await new_settings()
    settings = stack_settings(model) | {"database_url": stores.database_url, "redis_url": stores.redis_url}
    del settings["jwt_secret"]

    async def sign_in(name):
        command = [sys.executable, "sign_in.py", name]
        token = await asyncio.to_thread(subprocess.check_output, command, cwd=tmp_path, text=True, timeout=60)
        return Client(cluster.http, gateway.url, name, token.strip())

    async with (
        serving(f"{issuer}/jwks", "node", EXAMPLE / "identity" / "server.js", env=node),
        serving(f"{app}/docs", sys.executable, "-m", "uvicorn", "app:app", "--port", app_port, cwd=tmp_path),
        Cluster(tmp_path, **settings) as cluster,
    ):
        gateway, _ = await cluster.start("gateway", "worker")
        ada, bob = await sign_in("ada@acme"), await sign_in("bob@globex")
        await ada.at(app).post("/tasks", title=f"Refund {CARD}")

        model.script(Call("tasks__create_task", {"title": "Invoice", "due": "2027-01-08"}), "Added.")
        async with ada.start(f"Add a task to bill {CARD}") as turn:
            [call] = (await turn.until("turn_waiting"))["calls"]
            assert len(await ada.at(app).get("/tasks")) == 1
            await decide(ada, turn.turn_id, approval(call))
            await turn.finish()
        _, added = await ada.at(app).get("/tasks")
        assert (added["title"], added["author"]) == ("Invoice", "ada@acme")

        week = Call("working_days", {"start": "2027-01-01", "end": "2027-01-08"}, id="days")
        model.script([Call("tasks__list_tasks", id="list"), week], "Five days.")
        found = results(await ada.ask("How long do we have?"))
        assert [task["title"] for task in json.loads(found["list"])] == ["Refund [card]", "Invoice"]
        assert found["days"] == "5"

        finish = Call("tasks__finish_task", {"task_id": added["id"]}, id="finish")
        model.script([Call("tasks__list_tasks", id="list"), finish], "There is none.")
        async with bob.start("Finish the invoice") as turn:
            [call] = (await turn.until("turn_waiting"))["calls"]
            await decide(bob, turn.turn_id, approval(call))
            found = results(await turn.finish())
        assert found["list"] == "[]" and "404" in found["finish"]

    assert len(offered(model.requests[0])) == 5
    assert "bill [card]" in str(model.requests[0].body)
    assert not any(CARD in str(each.body) for each in model.requests)
