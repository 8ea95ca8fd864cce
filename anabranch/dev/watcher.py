"""Watches the settings files and the plugins' source for `dev`."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import watchfiles
from watchfiles.main import FileChange

from shared.plugins.loading import search_the_current_folder
from shared.settings import settings_file

_WAIT_MS = 100


class Watcher:
    def __init__(self) -> None:
        self._settings_files = {each.resolve() for each in (settings_file(), Path(".env"))}
        self._code_folders: set[Path] = set()
        self._folders: set[Path] = set()
        # The plugins for which the folders were found. None has them looked for again.
        self._plugins: list[str] | None = None
        self._batches: Iterator[set[FileChange]] | None = None
        # The time of each file's last save that was reported, or None if it was deleted.
        self._reported: dict[Path, int | None] = {}

    def changes(self, plugins: list[str]) -> list[str]:
        """Returns the names of the files that have changed since the last call. Waits briefly for one."""
        saved: set[FileChange] = set()
        if plugins != self._plugins:
            self._plugins, self._code_folders = plugins, _code_folders(plugins)
            # Folders and not files, since many editors save by replacing the file.
            folders = self._code_folders | {each.parent for each in self._settings_files}
            if folders != self._folders:
                old, self._folders, self._batches = self._batches, folders, self._watch(folders)
                # A watch begins at its first read. Only the old one has what was saved during a restart.
                saved = next(self._batches) | (next(old) if old else set())
        assert self._batches
        paths = {Path(path) for _, path in saved or next(self._batches)}
        if changed := sorted({path.name for path in paths if self._is_new_save(path)}):
            self._plugins = None
        return changed

    def _is_new_save(self, path: Path) -> bool:
        """One save makes several events, which on a busy machine may come in different batches."""
        try:
            saved_at = path.stat().st_mtime_ns
        except FileNotFoundError:
            saved_at = None
        is_new = (path, saved_at) not in self._reported.items()
        self._reported[path] = saved_at
        return is_new

    def _watch(self, folders: set[Path]) -> Iterator[set[FileChange]]:
        return watchfiles.watch(
            *folders,
            watch_filter=self._matters,
            recursive=False,
            rust_timeout=_WAIT_MS,
            yield_on_timeout=True,
        )

    def _matters(self, _change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        return path in self._settings_files or (path.suffix == ".py" and path.parent in self._code_folders)


def _code_folders(plugins: list[str]) -> set[Path]:
    """Returns the folders of each plugin's top-level package, or the folder of a plugin that is one file."""
    search_the_current_folder()
    folders = set()
    for spec in (find_spec(plugin.partition(".")[0]) for plugin in plugins):
        if spec and spec.submodule_search_locations:
            packages = map(Path, spec.submodule_search_locations)
            folders |= {file.parent.resolve() for package in packages for file in package.rglob("*.py")}
        else:
            # A plugin that is not there yet is most likely to be written in the current folder.
            folders.add(Path(spec.origin).parent.resolve() if spec and spec.origin else Path.cwd())
    return folders
