"""Follows a page of the manual as its reader would. Each code block must be one of these:

- a file, whose first line is the comment `# NAME`, or `# Add to NAME` to append to it;
- `sh`, with commands;
- `console`, with commands after `$ `, each followed by what it prints;
- `text`, with something that a running server prints.

In an output, `…` stands for any text. An id, a key or a time may differ from the page's, and later samples
that hold the page's value get the actual one.
"""

import asyncio
import os
import re
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from markdown_it import MarkdownIt

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]

_FILE_COMMENT = re.compile(r"# (Add to )?([\w/]*\.\w+)\n")
# A key, a call's id, a UUID, a time and a duration.
_VARYING = [
    r"ana_[0-9a-f]{48}",
    r"call_\w+",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d{4}-\d\d-\d\d[ T][\d:.+Z]+",
    r"\d+\.\d+ ?s\b",
]
_SECONDS = 240


@dataclass
class File:
    name: str
    text: str
    is_added: bool


@dataclass
class Command:
    text: str
    # None if the page does not show it.
    output: str | None = None


@dataclass
class Printed:
    text: str


def samples_of(page):
    """Returns all that the page's code blocks hold, in order. It fails on a block that it cannot run."""
    samples = []
    for block in MarkdownIt().parse((ROOT / page).read_text()):
        assert not (block.type == "html_block" and re.search("<pre|<code", block.content)), block.content
        if block.type not in ("fence", "code_block"):
            continue
        if named := _FILE_COMMENT.match(block.content):
            samples.append(File(named[2], block.content[named.end() :], bool(named[1])))
        elif block.info == "sh":
            samples += map(Command, re.split(r"(?<!\\)\n", block.content.strip()))
        elif block.info == "console" and block.content.startswith("$ "):
            for each in re.split(r"^\$ ", block.content, flags=re.MULTILINE)[1:]:
                samples.append(Command(*re.split(r"(?<!\\)\n", each, maxsplit=1)))
        else:
            assert block.info == "text", f"{page}:{block.map[0] + 1}: no test can run this block"
            samples.append(Printed(block.content))
    return samples


def files_of(page):
    """Returns the text that the page gives each file, with all its additions."""
    files = {}
    for each in samples_of(page):
        if isinstance(each, File):
            files[each.name] = files.get(each.name, "") + "\n" + each.text if each.is_added else each.text
    return files


class Reader:
    """A shell that keeps its folder and variables, with another terminal for each server.

    `servers` maps the start of each command that does not end to what it prints once it is ready.
    `replacements` maps texts of the page, such as ports, to those to use instead.
    """

    def __init__(self, folder, logs, environment, servers, replacements):
        self.environment = environment | {"PWD": str(folder), "PYTHONUNBUFFERED": "1"}
        self.replacements = replacements
        self._logs, self._ready_texts = logs, servers
        self._processes = []
        # The log of each server, and how much of it there was before the latest command or file.
        self._seen = {}

    folder = property(lambda self: Path(self.environment["PWD"]))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for process in reversed(self._processes):
            if process.poll() is None:
                shell = psutil.Process(process.pid)
                family = [shell, *shell.children(recursive=True)]
                os.killpg(process.pid, signal.SIGINT)
                _, left = await asyncio.to_thread(psutil.wait_procs, family, 30)
                for each in left:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait()

    async def follow(self, sample):
        text = self._actual(sample.text)
        if isinstance(sample, Printed):
            return await self._expect_from_a_server(sample.text)
        self._seen = {log: len(log.read_text()) for log in self._seen}
        if isinstance(sample, File):
            with (self.folder / sample.name).open("a" if sample.is_added else "w") as file:
                return file.write("\n" * sample.is_added + text)
        output = await self._run(text)
        if sample.output is not None:
            found = self._pattern(sample.output).fullmatch(_tidy(output))
            assert found, f"$ {text}\nprinted:\n{output}\nbut the page shows:\n{sample.output}"
            self._learn(sample.output, found)
        return output

    async def _run(self, command):
        log, state = (self._logs / f"{len(self._processes)}.{ending}" for ending in ("log", "env"))
        script = f"set -eo pipefail\n{command}\nenv -0 > '{state}'"
        with log.open("w") as out:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            process = subprocess.Popen(  # noqa: ASYNC220
                ["bash", "-c", script],
                cwd=self.folder,
                env=self.environment,
                start_new_session=True,
                **streams,
            )
        self._processes.append(process)
        ready = next((text for start, text in self._ready_texts.items() if command.startswith(start)), None)
        await eventually(lambda: process.poll() is not None or (ready and ready in log.read_text()), _SECONDS)
        assert process.returncode == (None if ready else 0), f"$ {command}\n{log.read_text()}"
        if ready:
            self._seen[log] = 0
        else:
            self.environment = dict(each.split("=", 1) for each in state.read_text().split("\0") if each)
        return log.read_text()

    async def _expect_from_a_server(self, shown):
        def printed():
            return "\n".join(log.read_text()[start:] for log, start in self._seen.items())

        try:
            self._learn(shown, await eventually(lambda: self._pattern(shown).search(_tidy(printed())), 90))
        except AssertionError:
            raise AssertionError(f"The servers printed:\n{printed()}\nbut the page shows:\n{shown}") from None

    def _actual(self, text):
        for shown, actual in self.replacements.items():
            text = text.replace(shown, actual)
        return text

    def _pattern(self, shown):
        """Makes a pattern of an output, with a group for each value that varies."""
        pattern = ""
        for place, part in enumerate(_parts(shown)):
            if place % 2:
                pattern += "(" + next(each for each in _VARYING if re.fullmatch(each, part)) + ")"
            else:
                pattern += ".*?".join(map(re.escape, self._actual(part).split("…")))
        return re.compile(pattern, re.DOTALL)

    def _learn(self, shown, found):
        self.replacements |= dict(zip(_parts(shown)[1::2], found.groups(), strict=True))


def _parts(shown):
    """Splits an output into fixed texts and varying values, which alternate."""
    return re.split(f"({'|'.join(_VARYING)})", _tidy(shown))


def _tidy(output):
    return "\n".join(line.rstrip() for line in output.strip().splitlines())
