import json

import pytest
import structlog

from anabranch.local.ports import free_port
from anabranch.testing.steps import Refuse
from tests.agent_worker.tools.openapi.rest_server import TASKS
from tests.agent_worker.tools.personal_mcp_server import PersonalServer
from tests.anabranch.running import Shell
from tests.support.plugins import write_plugin

PLUGIN = """
@tool()
def pay(): ...
@hook("output", agents=["bold"])
def polite(context, text): ...
"""


@pytest.fixture
def check(tmp_path, model):
    async def check(toml, model_name="scripted"):
        (tmp_path / "anabranch.toml").write_text(toml)
        shell = Shell(tmp_path, ANABRANCH_MODEL=model_name, OPENAI_BASE_URL=model.url)
        done = await shell.call("check")
        return done.returncode, [" ".join(line.split()) for line in (done.stdout + done.stderr).splitlines()]

    (tmp_path / "api.json").write_text(json.dumps(TASKS))
    logging = structlog.get_config()
    yield check
    structlog.configure(**logging)


def api(*operations):
    return (
        f'[openapi.pm]\nspec = "api.json"\nbase_url = "http://127.0.0.1:1"\noperations = {list(operations)}\n'
    )


async def test_it_lists_what_each_agent_is_offered(check, model, tmp_path, monkeypatch):
    plugin = write_plugin(tmp_path, monkeypatch, PLUGIN)
    async with PersonalServer({"token": "ada"}).running() as crm:
        code, lines = await check(f"""plugins = ["{plugin}"]
[agents.helper]
[agents.bold]
delegates = ["helper"]
tools = ["pm__*", "crm__whoami"]
run_unasked = ["pm__create_task"]
ask_before = ["crm__whoami"]
[mcp_servers.crm]
url = "{crm.url}"
headers = {{ Authorization = "Bearer token" }}
{api("list_tasks", "create_task")}""")

    assert (code, len(model.requests), crm.calls) == (0, 1, [])
    bold = lines.index("Agent bold, on scripted")
    expected = {"crm 3 tools, shared credentials", "pay needs approval", "pm__create_task needs approval"}
    assert expected <= set(lines[:bold]) and "polite output hook" not in lines[:bold]
    assert lines[bold + 1 :] == [
        "crm__whoami needs approval",
        "pm__list_tasks only reads",
        "pm__create_task has effects, and runs unasked",
        "ask_helper starts a sub-agent",
        "polite output hook",
    ]


async def test_it_reports_every_problem_and_fails(check, model):
    model.script(Refuse(401, "Wrong key"))
    down = f'[mcp_servers.crm]\nurl = "http://127.0.0.1:{free_port()}/mcp"\n'
    patterns = 'tools = ["pm__*", "pm__lst*"]\nask_before = ["pm__craete"]\n'
    code, lines = await check(patterns + down + api("list_tasks", "get_tsak"))
    at_fault = [line.split()[0] for line in lines if "PROBLEM" in line]
    assert at_fault == ["scripted", "crm", "pm", "pm__craete", "pm__lst*"]
    assert (code, lines[-1]) == (1, "Found 5 problems.")


async def test_a_plugin_that_fails_to_import_shows_its_traceback(check, tmp_path, monkeypatch):
    code, lines = await check(f'plugins = ["{write_plugin(tmp_path, monkeypatch, "1 / 0")}"]')
    assert (code, lines[-1]) == (1, "ZeroDivisionError: division by zero")


async def test_a_missing_model_is_a_problem_that_does_not_hide_the_tools(check):
    code, lines = await check(api("create_task"), model_name="")

    assert code == 1
    assert lines[1].startswith("offline PROBLEM: No model is set.")
    assert "pm__create_task needs approval" in lines
