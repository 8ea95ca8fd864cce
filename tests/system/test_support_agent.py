"""Follows docs/support-agent.md: its files are saved, and its commands run, as they stand."""

import asyncio
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from anabranch.testing.steps import Call
from tests.anabranch.running import Shell
from tests.support.stack import sent
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs" / "support-agent.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


async def test_the_steps_build_an_agent_that_refunds_once_and_only_if_approved(
    new_stack, model, tmp_path, monkeypatch
):
    [server], [config], [shown], [ask, approve, at_the_terminal] = map(
        blocks, ("python", "toml", "json", "sh")
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "shop.py").write_text(server)
    stack = await new_stack(**tomllib.loads(config))
    await eventually(lambda: "shop__refund" in stack.workers[0].app.state.context.toolbox.tools(), 60)
    user = stack.user("dev")
    shell = Shell(tmp_path, ANABRANCH_URL=user.url, ANABRANCH_API_KEY=user.token, no_proxy="127.0.0.1")

    def run(script):
        options = {"env": shell.env, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return asyncio.to_thread(subprocess.run, ["sh", "-ec", script], check=True, timeout=60, **options)

    look_up = Call("shop__my_orders")
    model.script([look_up], [Call("shop__refund", {"order": "A-17"}, id="CALL")], "It is refunded.")
    turn = json.loads((await run(ask)).stdout)
    assert json.loads(shown).items() <= (turn | {"id": "TURN"}).items()
    assert "page of order A-17" in str(sent(model.requests[0]))

    shell.env |= {"TURN": turn["id"], "CALL": turn["calls"][0]["id"]}
    for _ in range(2):
        turn = json.loads((await run(approve)).stdout)
        assert (turn["status"], turn["result"]["answer"]) == ("done", "It is refunded.")

    model.script([Call("shop__refund", {"order": "A-18"})], [look_up], "I was not allowed to.")
    assert "Denied shop__refund" in (await run(at_the_terminal)).stderr
    assert re.search(r'"A-17": ?"refunded",\s*"A-18": ?"delivered"', sent(model.requests[-1])[-1][1])
