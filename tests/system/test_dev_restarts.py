"""`anabranch dev` restarts its services when a plugin or the settings file changes."""

import socket

import pytest

from anabranch.local.ports import LOOPBACK, is_free
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call
from tests.anabranch.running import Shell
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PLUGIN = "from anabranch.plugin import tool\n\n@tool(read_only=True)\ndef motto():\n    return {!r}\n"


async def test_edits_take_effect_and_a_faulty_one_waits_for_its_fix(tmp_path):
    def respond(body):
        last = body["messages"][-1]
        return Call("motto") if last["role"] == "user" else f"{body['model']} says {last['content']}"

    async def save(name, text, then="ready again"):
        before = dev.output.count(then)
        # As editors do it.
        (tmp_path / "draft").write_text(text)
        (tmp_path / "draft").replace(tmp_path / name)
        await eventually(lambda: dev.output.count(then) > before, 60)

    async def answer():
        return (await shell.call("ask", "Your motto?")).stdout.strip()

    async with ScriptedModel() as model:
        model.respond = respond
        shell = Shell(tmp_path, OPENAI_BASE_URL=model.url, OPENAI_API_KEY="unused", HF_HUB_OFFLINE="1")
        (tmp_path / "myapp").mkdir()
        (tmp_path / "myapp/assistant.py").write_text(PLUGIN.format("one"))
        (tmp_path / "anabranch.toml").write_text('model = "small"\nplugins = ["myapp.assistant"]')
        async with shell.dev() as dev:
            assert await answer() == "small says one"

            port = int(dev.service("worker").cmdline()[-1].removeprefix("--port="))
            await save("myapp/assistant.py", "1 / 0", then="Save a fix")
            assert 'assistant.py", line 1, in <module>' in dev.output

            # Meanwhile another program takes the port that the worker had.
            await eventually(lambda: is_free(port))
            with socket.create_server((LOOPBACK, port)):
                await save("myapp/assistant.py", PLUGIN.format("second"))
            assert await answer() == "small says second"

            await save("anabranch.toml", 'model = "large"\nplugins = ["myapp.assistant"]')
            assert await answer() == "large says second"
        assert dev.returncode == 0
