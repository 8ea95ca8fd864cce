"""A support agent on an MCP server, used through curl and `anabranch ask`."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from anabranch.testing.steps import Call
from tests.anabranch.running import Shell
from tests.support.stack import sent
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SERVER = {"command": sys.executable, "args": [str(Path(__file__).parent / "shop_server.py")]}
AGENT = {"prompt": "You help the customers of our shop.", "tools": ["shop__*"]}
ASK = """
curl -s "$ANABRANCH_URL/v1/turns" -H "Authorization: Bearer $ANABRANCH_API_KEY" -d '{
  "agent": "support", "message": "This arrived broken. I want my money back.",
  "context": "The customer is on the page of order A-17.", "stream": false, "wait": 30}'
"""
APPROVE = """
curl -s -o /dev/null "$ANABRANCH_URL/v1/turns/$TURN/resume" -H "Authorization: Bearer $ANABRANCH_API_KEY" \\
  -d '{"calls": [{"id": "CALL", "approve": true}]}'
curl -s "$ANABRANCH_URL/v1/turns/$TURN?wait=30" -H "Authorization: Bearer $ANABRANCH_API_KEY"
"""
AT_THE_TERMINAL = (
    f'{shlex.quote(sys.executable)} -P -m anabranch ask --agent support "Please refund A-18 too."'
)


async def test_the_agent_refunds_once_and_only_if_approved(new_stack, model, tmp_path):
    stack = await new_stack(mcp_servers={"shop": SERVER}, agents={"support": AGENT})
    await eventually(lambda: "shop__refund" in stack.workers[0].app.state.context.toolbox.tools(), 60)
    user = stack.user("dev")
    shell = Shell(tmp_path, ANABRANCH_URL=user.url, ANABRANCH_API_KEY=user.token, no_proxy="127.0.0.1")

    def run(script):
        options = {"env": shell.env, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return asyncio.to_thread(subprocess.run, ["sh", "-ec", script], check=True, timeout=60, **options)

    look_up = Call("shop__my_orders")
    model.script([look_up], [Call("shop__refund", {"order": "A-17"}, id="CALL")], "It is refunded.")
    turn = json.loads((await run(ASK)).stdout)
    call = {"id": "CALL", "name": "shop__refund", "arguments": {"order": "A-17"}, "needs": "approval"}
    assert (turn["status"], turn["calls"]) == ("waiting", [call])
    assert "page of order A-17" in str(sent(model.requests[0]))

    shell.env["TURN"] = turn["id"]
    for _ in range(2):
        turn = json.loads((await run(APPROVE)).stdout)
        assert (turn["status"], turn["result"]["answer"]) == ("done", "It is refunded.")

    model.script([Call("shop__refund", {"order": "A-18"})], [look_up], "I was not allowed to.")
    assert "Denied shop__refund" in (await run(AT_THE_TERMINAL)).stderr
    assert re.search(r'"A-17": ?"refunded",\s*"A-18": ?"delivered"', sent(model.requests[-1])[-1][1])
