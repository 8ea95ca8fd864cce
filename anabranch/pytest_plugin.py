"""The fixtures that `anabranch.testing` describes.

pytest imports this module in every run, so it has no hooks, and imports the rest only when a test asks.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from anabranch.testing import Stack
    from anabranch.testing.running import Launcher


@pytest.fixture
def anabranch_config(request: "pytest.FixtureRequest") -> Path | None:
    """The settings file: the nearest anabranch.toml in or above the test's folder, within its repository."""
    for folder in request.path.parents:
        if (file := folder / "anabranch.toml").is_file():
            return file
        if (folder / ".git").exists():
            break
    return None


@pytest.fixture
def anabranch_settings() -> dict[str, Any]:
    """Values that are merged into those of the settings file."""
    return {}


@pytest.fixture(scope="session")
def _anabranch_launcher() -> Iterator["Launcher"]:
    from anabranch.testing.running import launcher

    with ExitStack() as stack:
        with _failing_plainly():
            started = stack.enter_context(launcher())
        yield started


@pytest.fixture
def anabranch(
    _anabranch_launcher: "Launcher",
    anabranch_config: Path | str | None,
    anabranch_settings: dict[str, Any],
    monkeypatch: "pytest.MonkeyPatch",
    pytestconfig: "pytest.Config",
    tmp_path_factory: "pytest.TempPathFactory",
) -> Iterator["Stack"]:
    """A gateway, a worker and an indexer with your settings and plugins, and a scripted model."""
    from anabranch.testing.script_check import ScriptCheck

    config = Path(anabranch_config).absolute() if anabranch_config else None
    if config and config.is_file():
        # The file's paths and plugins are relative to where the services run.
        monkeypatch.chdir(config.parent)
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        monkeypatch.setenv("no_proxy", f"{exempt},127.0.0.1" if exempt else "127.0.0.1")
    script, data_dir = ScriptCheck(), tmp_path_factory.mktemp("anabranch")
    with ExitStack() as stack:
        with _failing_plainly():
            running = _anabranch_launcher.stack(config, anabranch_settings, data_dir, script)
            started = stack.enter_context(running)
        pytestconfig.pluginmanager.register(script)
        stack.callback(pytestconfig.pluginmanager.unregister, script)
        yield started


@contextmanager
def _failing_plainly() -> Iterator[None]:
    """Shows a mistake in the settings as its message alone, as the `anabranch` command would."""
    from anabranch.errors import CommandError
    from shared.errors import StartupError

    try:
        yield
    except (CommandError, StartupError) as error:
        raise pytest.fail.Exception(f"Anabranch cannot start: {error}", pytrace=False) from None
