"""`ask` with agents and approvals."""

import asyncio
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from agent_worker.tools.tool import Effect
from anabranch.testing.steps import Call
from tests.anabranch.running import Shell
from tests.support.stack import Stack, sent, stack_settings
from tests.support.tools import Probe
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    agents = {"desk": {"prompt": "You are the desk.", "handoffs": ["billing"]}, "billing": {}}
    settings = await new_settings(**stack_settings(scripted_model), agents=agents)
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def shell(tmp_path, user):
    return Shell(tmp_path, ANABRANCH_URL=user.url, ANABRANCH_API_KEY=user.token)


@pytest.fixture
def refund(stack):
    probe = Probe("refund", Effect.OUTSIDE)
    stack.offer(replace(probe.tool, asks_first=True))
    return probe


async def test_the_agent_is_chosen_and_a_handoff_is_told(shell, model):
    model.script([Call("transfer_to_billing")], "Billing here.")

    asked = await shell.start_and_wait("ask", "--agent", "desk", "My bill")

    assert "You are the desk." in model.requests[0].body["messages"][0]["content"]
    assert "Handed over to the agent billing.\nBilling here.\n" in asked.output
    assert (await shell.call("ask", "--agent", "nobody", "Hi")).returncode == 1


async def test_without_a_terminal_a_call_is_denied(shell, model, refund):
    model.script([Call("refund")], "I may not.")

    asked = await shell.start_and_wait("ask", "Refund it")

    assert (asked.returncode, "I may not.\n" in asked.output, refund.calls) == (0, True, 0)
    assert "Denied refund: it needs approval, and there is no terminal" in asked.output
    assert "without a terminal" in sent(model.requests[1])[-1][1]


async def test_at_a_terminal_each_call_is_shown_whole_and_only_a_yes_runs_it(shell, model, refund):
    long = "茶" * 200
    model.script([Call("refund", {"note": "a\u202eb"}), Call("refund", {"note": long})], "Done.")
    ours, theirs = os.openpty()
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    os.write(ours, b"y\n")  # typed before any question
    command = [sys.executable, "-P", "-m", "anabranch", "ask", "Refund them"]
    pipes = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    ask = await asyncio.create_subprocess_exec(*command, cwd=shell.folder, env=shell.env, **pipes)
    try:
        for arguments, typed in (r'{"note": "a\u202eb"}', b"\n"), (f'{{"note": "{long}"}}', b"Y\n"):
            question = f"Run refund with {arguments}? [y/N]".encode()
            await eventually(lambda question=question: question in screen, 40)
            os.write(ours, typed)
        out, _ = await asyncio.wait_for(ask.communicate(), 20)
    finally:
        if ask.returncode is None:
            ask.kill()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)

    assert (ask.returncode, out, refund.calls) == (0, b"Done.\n", 1)
    assert ["refund is done" in text for _, text in sent(model.requests[1])[-2:]] == [False, True]
