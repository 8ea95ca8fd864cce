"""Follows the how-tos for builders as they stand, against `anabranch dev` and its offline model."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from anabranch.local.ports import free_port
from tests.anabranch.running import Shell
from tests.examples.pages import ROOT, Command, File, Printed, Reader
from tests.gateway.protocols.clients import NODE_CLIENTS
from tests.support.node import node_environment
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PAGES = """
    ag-ui agents ai-sdk approvals attachments client-tools edit-and-branch hooks mcp-tools memories openai-sdk
    openapi-tools python-tools schedules send-and-stream sign-in structured-output sub-agents webhooks
""".split()  # noqa: SIM905
SETTINGS_FILES = ("anabranch.toml", ".env")


def samples_of(page):
    """Returns a page's files and commands. A `json` or `text` block is the output of the last command."""
    samples = []
    for block in MarkdownIt().parse((ROOT / f"docs/how-to/{page}.md").read_text()):
        if block.type != "fence":
            continue
        if named := re.match(r"(?:#|//) (\w+\.\w+)\n", block.content):
            samples.append(File(named[1], block.content, is_added=False))
        elif block.info == "sh":
            samples.append(Command(block.content))
        elif block.info in ("json", "text") and samples[-1].text.endswith("> /dev/null\n"):
            samples.append(Printed(block.content))
        elif block.info in ("json", "text"):
            samples[-1].output = block.content
    return samples


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # With `allexport`, a variable lasts from one block of commands to the next, as in a terminal.
    return Shell(tmp_path_factory.mktemp("app"), PATH=path, no_proxy="127.0.0.1", SHELLOPTS="allexport")


@pytest.fixture(scope="module")
async def dev(shell):
    async with shell.dev() as dev:
        yield dev


@pytest.fixture
def and_wait_for_a_restart(shell, dev):
    def settings():
        return [path.exists() and path.read_text() for path in map(shell.folder.joinpath, SETTINGS_FILES)]

    def has_restarted(output):
        return re.search("ready again|Save a fix", output.partition("restarting the services")[2])

    async def take(step):
        before, printed = settings(), len(dev.output)
        await step
        if settings() != before:
            await eventually(lambda: has_restarted(dev.output[printed:]), 120)
            assert "ready again" in dev.output[printed:], dev.output[printed:]

    return take


@pytest.fixture
async def reader(shell, dev, tmp_path, and_wait_for_a_restart):
    servers, ports = {"uvicorn": "Uvicorn running"}, {shown: str(free_port()) for shown in ("9000", "9001")}
    async with Reader(shell.folder, tmp_path, shell.env, servers, ports) as reader:
        await reader.follow(Command(re.search("export ANABRANCH_URL.*", dev.output)[0]))
        yield reader
    for name in SETTINGS_FILES:
        await and_wait_for_a_restart(asyncio.to_thread((shell.folder / name).unlink, missing_ok=True))


@pytest.mark.parametrize("page", PAGES)
async def test_its_samples_print_what_it_shows(page, reader, and_wait_for_a_restart):
    if page == "ag-ui":
        reader.environment["PATH"] += os.pathsep + (await node_environment(NODE_CLIENTS))["PATH"]
        (reader.folder / "node_modules").symlink_to(NODE_CLIENTS / "node_modules")
    samples = samples_of(page)
    assert any(isinstance(each, Printed) or getattr(each, "output", None) for each in samples)

    for sample in samples:
        await and_wait_for_a_restart(reader.follow(sample))
