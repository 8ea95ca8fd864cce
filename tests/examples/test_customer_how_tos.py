"""Follows the how-tos about serving customers against `anabranch dev`, as one reader would."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.anabranch.running import Shell
from tests.examples.pages import Command, Reader, samples_of

# Each page builds on the keys, agents and chats of those before it.
PAGES = [
    "organisations",
    "agent-versions",
    "notes",
    "files",
    "people",
    "limits",
    "own-models",
    "support",
    "import-and-export",
    "console",
    "retention",
]
# These change with the wording of the prompts, and with the day of the week that they name.
TOKEN_COUNT = re.compile(r'[\d,]+(?= tokens,| of 100 tokens)|(?<="total_tokens":)\d+')


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_each_command_prints_what_its_page_shows(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    shell = Shell(tmp_path, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    async with shell.dev() as dev:
        variables = {"ANABRANCH_URL": dev.url, "ANABRANCH_API_KEY": dev.key, "no_proxy": "127.0.0.1"}
        addresses = {"http://127.0.0.1:8000": dev.url}
        async with Reader(tmp_path, logs, shell.env | variables, {}, addresses) as reader:
            for page in PAGES:
                for sample in samples_of(f"docs/how-to/{page}.md"):
                    if isinstance(sample, Command) and sample.output:
                        sample.output = TOKEN_COUNT.sub("…", sample.output)
                    await reader.follow(sample)
