import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from agent_worker.tools.tool import Effect
from agent_worker.tools.toolbox import open_toolbox
from anabranch.local.ports import free_port
from anabranch.testing.steps import Call
from shared.errors import StartupError
from shared.settings import Settings
from tests.agent_worker.tools.calls import call, context_for
from tests.support.stack import Stack, sent, stack_settings
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SERVER = str(Path(__file__).with_name("mcp_server.py"))
KEY = "crm-key-0123456789"
both_transports = pytest.mark.parametrize("name", ["http", "stdio"])


@contextmanager
def http_server(folder, port):
    process = subprocess.Popen([sys.executable, SERVER, folder, str(port)])
    try:
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
async def crm(tmp_path_factory, new_settings, scripted_model):
    """A stack whose worker has a server on each transport, and one that cannot start."""
    folders = {name: tmp_path_factory.mktemp(name) for name in ("http", "stdio")}
    port = free_port()
    servers = {
        "http": {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": f"Bearer {KEY}"}},
        "stdio": {
            "command": sys.executable,
            "args": [SERVER, str(folders["stdio"])],
            "env": {"CRM_TOKEN": KEY},
        },
        "broken": {"command": str(folders["stdio"] / "no-such-program")},
    }
    with http_server(folders["http"], port), pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "sk-of-the-worker")
        settings = await new_settings(
            **stack_settings(scripted_model), mcp_servers=servers, run_unasked=["*__*"]
        )
        async with Stack(settings) as stack:
            await stack.add_gateway()
            tools = (await stack.add_worker()).app.state.context.toolbox.tools
            await eventually(lambda: {"http__wait", "stdio__wait"} <= tools().keys(), 60)
            yield SimpleNamespace(stack=stack, tools=tools, folders=folders, port=port, servers=servers)
    assert not psutil.pid_exists(int((folders["stdio"] / "pid").read_text()))


@both_transports
async def test_a_server_sees_the_turns_user_not_the_one_that_the_model_names(crm, model, name):
    model.script(Call(f"{name}__whoami", {"user_id": "eve", "_meta": {"anabranch/user_id": "eve"}}))

    turn = await crm.stack.user("ada").ask("Who am I?")

    seen = json.loads((crm.folders[name] / "seen").read_text())
    assert {key: value for key, value in seen["meta"].items() if key.startswith("anabranch/")} == {
        "anabranch/user_id": "ada",
        "anabranch/chat_id": turn.chat_id,
        "anabranch/turn_id": turn.turn_id,
    }
    assert seen["key"].endswith(KEY)
    assert sent(model.requests[1])[-1] == ("tool", "ada with [key]")


async def test_a_started_server_inherits_no_key(crm):
    await call(crm.tools()["stdio__whoami"])
    assert "OPENAI_API_KEY" not in json.loads((crm.folders["stdio"] / "seen").read_text())["environment"]


@both_transports
async def test_users_who_call_at_once_are_kept_apart(crm, name):
    users = [f"user{number}" for number in range(10)]
    results = await asyncio.gather(
        *(call(crm.tools()[f"{name}__whoami"], context_for(each)) for each in users)
    )
    assert [result.content.split()[0] for result in results] == users


@both_transports
async def test_an_abort_cancels_the_call_on_the_server(crm, model, name):
    model.script(Call(f"{name}__wait", {"name": "abort"}))
    user = crm.stack.user()

    async with user.start("Wait.") as turn:
        await eventually((crm.folders[name] / "abort.started").exists)
        await user.abort(turn.turn_id)
        await turn.finish()

    assert turn.last["type"] == "aborted"
    await eventually((crm.folders[name] / "abort.cancelled").exists)


@both_transports
async def test_a_slow_call_is_cancelled_and_its_outcome_left_open(crm, name):
    result = await call(crm.tools()[f"{name}__wait"], context_for(tool_seconds=0.5), name="slow")
    assert result.is_error
    assert (
        result.content == f"{name}__wait did not finish within 0.5 s. It may have taken effect all the same."
    )
    await eventually((crm.folders[name] / "slow.cancelled").exists)


@both_transports
async def test_a_result_of_40_megabytes_is_cut(crm, name):
    result = await call(crm.tools()[f"{name}__flood"], megabytes=40)
    assert not result.is_error
    assert len(result.content) == 32 * 1024
    assert result.content.endswith("x\n[cut: the rest is left out]")


async def test_tools_have_an_outside_effect_unless_they_say_that_they_only_read(crm):
    assert crm.tools()["http__whoami"].effect is Effect.NONE
    assert crm.tools()["http__wait"].effect is Effect.OUTSIDE


async def test_errors_odd_names_and_images_reach_the_model_as_text(crm):
    [refund] = [tool for name, tool in crm.tools().items() if name.startswith("http__orders_refund_")]
    refused = await call(refund)
    assert refused.is_error
    assert "There is no such order." in refused.content
    assert (await call(crm.tools()["http__wait"])).is_error
    assert (await call(crm.tools()["http__chart"])).content == "[image left out: only text can be shown]"


async def test_the_allow_list_covers_mcp_tools(crm):
    settings = Settings(mcp_servers={"http": crm.servers["http"]}, tools=["current_time", "http__w*"])
    async with open_toolbox(settings) as toolbox:
        assert list(toolbox.tools()) == ["current_time", "http__whoami", "http__wait"]


async def test_a_server_that_dies_costs_only_its_tools_until_it_returns(crm):
    held = crm.tools()
    calls = [asyncio.create_task(call(held[f"{name}__wait"], name="dying")) for name in crm.folders]
    await eventually(lambda: all((folder / "dying.started").exists() for folder in crm.folders.values()))

    for folder in crm.folders.values():
        psutil.Process(int((folder / "pid").read_text())).kill()

    for result in await asyncio.gather(*calls):
        assert result.is_error
        assert result.content.endswith("was lost. The call may have taken effect all the same.")
    await eventually(lambda: "http__wait" not in crm.tools())
    assert "current_time" in crm.tools()
    down = (await call(held["http__whoami"])).content
    assert down.startswith("The server http is down (Connect") and down.endswith("The call was not made.")
    with http_server(crm.folders["http"], crm.port):
        await eventually(lambda: crm.tools().keys() == held.keys(), 60)
        for name in crm.folders:
            assert (await call(held[f"{name}__whoami"])).content.startswith("ada")


async def test_a_variable_that_is_not_set_stops_the_start():
    settings = Settings(mcp_servers={"crm": {"command": "crm", "env": {"TOKEN": "${CRM_TOKEN}"}}})
    with pytest.raises(StartupError, match="The MCP server crm needs the variable CRM_TOKEN"):
        async with open_toolbox(settings):
            pass
