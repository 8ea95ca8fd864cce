"""Runs every code sample of the README, the tutorial and the test kit's how-to, taken from the page."""

import os
import re
import sys
from pathlib import Path

import pytest

from anabranch.local.ports import free_port
from anabranch.testing import Call
from anabranch.testing.embeddings import BagOfWords
from shared.settings import variable_for
from tests.anabranch.running import Shell
from tests.examples.pages import ROOT, Command, File, Reader, files_of, samples_of

README, TUTORIAL, HOW_TO = "README.md", "docs/tutorial.md", "docs/how-to/test-an-agent.md"
BIN = Path(sys.executable).parent
DEV_IS_READY = "Ctrl-C stops everything."
SERVERS = {"make dev": DEV_IS_READY, "anabranch dev": DEV_IS_READY, "uvicorn": "Uvicorn running on"}


@pytest.fixture
def clone(tmp_path):
    """Links to this checkout without its developer's settings. The running environment is its `.venv`."""
    folder = tmp_path / "anabranch"
    (folder / ".venv").mkdir(parents=True)
    for name in ("bin", "lib", "pyvenv.cfg"):
        (folder / ".venv" / name).symlink_to(BIN.parent / name)
    # Without this mark, make would install the links into the running environment.
    (folder / ".venv/.installed").touch()
    for each in ROOT.iterdir():
        if each.name not in (".venv", ".env", "anabranch.toml", *files_of(README)):
            (folder / each.name).symlink_to(each)
    return folder


@pytest.fixture
async def reader(clone, tmp_path):
    """A reader in the clone, with free ports in place of the pages' own, and a stand-in for embeddings."""
    (logs := tmp_path / "logs").mkdir()
    ports = {port: str(free_port()) for port in ("8000", "9000", "9001")}
    replacements = {start + shown: start + ports[shown] for shown in ports for start in (":", "--port ")}
    replacements["make dev"] = f"make dev ARGS='--port {ports['8000']}'"
    async with BagOfWords() as embeddings:
        variables = {variable_for(name): value for name, value in embeddings.settings.items()}
        environment = Shell(tmp_path, no_proxy="127.0.0.1", **variables).env
        environment = {
            name: value
            for name, value in environment.items()
            if not name.startswith(("PYTEST_", "MAKE", "ARGS"))
        }
        async with Reader(clone, logs, environment, SERVERS, replacements) as reader:
            yield reader


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_readme(reader):
    # The whole suite would include this test.
    reader.replacements["make test "] = "make test ARGS='-n 0 tests/examples/test_tasks.py' "

    for sample in samples_of(README):
        output = await reader.follow(sample)
        if sample.text.startswith("make dev"):
            await reader.follow(Command(re.search(r"export .*", output)[0]))


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_tutorial(reader, model):
    # For the last step. The environment overrides the page's .env.
    reader.environment["OPENAI_BASE_URL"] = model.url
    model.script(Call("tasks__list_tasks"), "The invoice is open.")

    for sample in samples_of(TUTORIAL):
        output = await reader.follow(sample)

    assert output == "The invoice is open.\n"
    _, request = model.requests
    assert "You work for Acme." in request.system_prompt and "[source: " in request.system_prompt
    assert "remind" in request.tools and "working_days" not in request.tools
    assert "Send the invoice" in request.tool_results[0]


@pytest.mark.slow
async def test_the_test_kits_how_to(reader, tmp_path):
    (project := tmp_path / "project").mkdir()
    reader.environment |= {"PWD": str(project), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

    for sample in samples_of(HOW_TO):
        await reader.follow(sample)


@pytest.mark.parametrize(("page", "name"), [(README, "hello.py"), (HOW_TO, "test_shop.py")])
def test_the_example_has_ten_lines_at_most(page, name):
    assert len(files_of(page)[name].splitlines()) <= 10


@pytest.mark.parametrize("page", [README, TUTORIAL, HOW_TO])
def test_each_python_file_is_run_or_imported(page):
    commands = " ".join(each.text for each in samples_of(page) if isinstance(each, Command))
    files = files_of(page)
    for name in (name.removesuffix(".py").replace("/", ".") for name in files if name.endswith(".py")):
        is_run = re.search(rf"python {name}\.py|uvicorn {name}:", commands)
        is_collected = name.startswith("test_") and "pytest" in commands
        is_imported = re.search(rf'from {name} import|plugins = \["{name}"', "".join(files.values()))
        assert is_run or is_collected or is_imported, name


def test_the_readme_names_the_test_command_of_ci():
    [command] = re.findall(r"^make test\S*", (ROOT / ".ci/run").read_text(), re.MULTILINE)

    assert f"`{command}`" in (ROOT / README).read_text()


@pytest.mark.parametrize(
    ("sample", "problem"),
    [(Command("false"), r"\$ false"), (Command("cat a.txt", "one …\nthree"), "but the page shows")],
)
async def test_a_sample_that_fails_or_prints_something_else_is_noticed(reader, sample, problem):
    await reader.follow(File("a.txt", "one 1\ntwo\n", is_added=False))
    await reader.follow(Command("cat a.txt", "one …\ntwo"))

    with pytest.raises(AssertionError, match=problem):
        await reader.follow(sample)
