import time

import pytest

from anabranch.dev.watcher import Watcher


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "in_a_package").mkdir()
    (tmp_path / "in_a_package/__init__.py").touch()
    watcher = Watcher()
    assert watcher.changes([]) == []
    return watcher


def next_changes(watcher, plugins):
    deadline = time.monotonic() + 10
    while not (changed := watcher.changes(plugins)):
        assert time.monotonic() < deadline, "no change was seen"
    return changed


@pytest.mark.parametrize("plugin", ["in_one_file", "in_a_package"])
def test_settings_saved_during_the_restart_that_adds_a_plugin_are_not_missed(watcher, tmp_path, plugin):
    (tmp_path / "anabranch.toml").touch()
    assert next_changes(watcher, [plugin]) == ["anabranch.toml"]


def test_nor_is_the_plugin_beside_them(watcher, tmp_path):
    (tmp_path / "in_one_file.py").touch()
    assert next_changes(watcher, ["in_one_file"]) == ["in_one_file.py"]


def test_a_later_event_of_the_same_save_is_no_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    watcher, file = Watcher(), tmp_path / ".env"
    watcher.changes([])
    file.write_text("ANABRANCH_MODEL=offline\n")
    assert any(watcher.changes([]) == [".env"] for _ in range(200))
    # This makes an event, and leaves the time of the save as it is.
    file.chmod(0o600)
    assert not any(watcher.changes([]) for _ in range(5))
    file.unlink()
    assert any(watcher.changes([]) == [".env"] for _ in range(200))
