"""Runs pytest on a team's project, as the team would. `project/` has its files."""

import os
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

PROJECT = Path(__file__).parent / "project"


def address_of(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


def run_pytest(folder, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-P", "-m", "pytest", "-q", *arguments]
    return subprocess.run(
        command, cwd=folder, env=environment | variables, capture_output=True, text=True, timeout=170
    )


def test_a_run_that_does_not_use_the_kit_loads_nothing_more_of_it(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_other():\n"
        "    ours = ('anabranch', 'shared', 'gateway', 'aiohttp', 'pydantic')\n"
        "    loaded = {name for name in sys.modules if name.startswith(ours)}\n"
        "    assert loaded == {'anabranch', 'anabranch.pytest_plugin'}\n"
    )

    result = run_pytest(tmp_path)

    assert result.returncode == 0, result.stdout


@pytest.fixture(scope="module")
def production():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture(scope="module")
def folder(tmp_path_factory, production):
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("team") / "project")
    for file in (folder / "anabranch.toml", folder / "checks/check_shop.py"):
        file.write_text(file.read_text().replace("PRODUCTION", address_of(production)))
    (folder / ".env").write_text("ANABRANCH_TOOLS=none\n")
    return folder


@pytest.fixture(scope="module")
def problems(folder, production):
    """The report of each test that did not pass, and an empty text for the others."""
    url = f"http://{address_of(production)}"
    developers = {
        "ANABRANCH_DATA_DIR": str(folder / "real-data"),
        "ANABRANCH_CONFIG": "elsewhere.toml",
        "ANABRANCH_SYSTEM_PROMPT": "The developer's own.",
        "OPENAI_BASE_URL": url,
        "http_proxy": url,
        "no_proxy": "example.com",
    }
    # From another folder than the one with the settings.
    result = run_pytest(folder / "checks", "check_shop.py", "--junit-xml=report.xml", **developers)
    assert result.returncode == 1, result.stdout + result.stderr
    cases = ElementTree.parse(folder / "checks/report.xml").iter("testcase")
    return {case.get("name"): "".join(f"{each.tag}: {each.text}" for each in case) for case in cases}


@pytest.mark.slow
class TestInAProject:
    def test_right_tests_pass(self, problems):
        right = {name: problem for name, problem in problems.items() if not name.startswith("test_wrong")}

        assert len(right) == 8
        assert not any(right.values()), "\n\n".join(right.values())

    @pytest.mark.parametrize(
        ("name", "kind", "message"),
        [
            ("too_few_replies", "failure", "The script ran out: model call 2 has no reply"),
            ("too_few_replies_unnoticed", "failure", "from the user, was: Hello"),
            (
                "too_many_replies",
                "failure",
                "The script was not used up. Model calls: 1. Left:\n  'Never said.'",
            ),
            ("assertion", "failure", "the team's own message"),
            ("webhook", "failure", "No webhook in the settings takes turn.failed events"),
            ("settings[tool]", "error", "Anabranch cannot start: ANABRANCH_TOOLS"),
            ("settings[plugin]", "error", "The plugin absent (ANABRANCH_PLUGINS) cannot be imported"),
            ("settings[file]", "error", "Anabranch cannot start: `openapi.pm.spec`"),
        ],
    )
    def test_a_wrong_test_is_told_why(self, problems, name, kind, message):
        problem = problems[f"test_wrong_{name}"]

        assert problem.startswith(kind) and message in problem

    def test_a_failed_assertion_is_not_blamed_on_the_script(self, problems):
        assert "not used up" not in problems["test_wrong_assertion"]

    def test_nothing_real_is_contacted(self, problems, production):
        waiting, _, _ = select.select([production], [], [], 0)

        assert waiting == []

    def test_nothing_is_left_behind(self, problems, folder):
        # One of the project's tests wrote down the ids of pytest's children.
        servers = [int(pid) for pid in (folder / "children").read_text().split()]

        assert servers and not any(map(psutil.pid_exists, servers))
        assert not (folder / "real-data").exists()
