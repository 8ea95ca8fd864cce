"""Scans a local folder for files to upload as notes, recording those that are skipped or unreadable."""

import os
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath

from dulwich.ignore import IgnoreFilter

from shared.notes.paths import FILE_TYPES


class NoteFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, Path] = {}  # by note path
        self.problems: dict[str, str] = {}
        self.linked_folders: list[str] = []
        self.unknown_types: Counter[str] = Counter()
        self.ignored: list[str] = []
        self.hidden: list[str] = []
        self._unseen: set[PurePosixPath] = set()
        self._git_ignores = _GitIgnores(root)
        for parent, folders, names in os.walk(root, onerror=self._unreadable):
            try:
                self._git_ignores.enter(Path(parent))
            except OSError as error:
                # Without its rules, a file that is meant to stay private might be uploaded.
                self._unreadable(error)
                self._unseen.add(PurePosixPath(self._note_path(Path(parent))))
                folders.clear()
                continue
            folders[:] = [name for name in sorted(folders) if self._is_wanted(Path(parent, name), "/")]
            for name in [*folders, *(name for name in sorted(names) if self._is_wanted(Path(parent, name)))]:
                try:
                    self._visit(Path(parent, name))
                except OSError as error:
                    self._unreadable(error)

    def lacks(self, note_path: str) -> bool:
        """Returns whether the note is absent from the folder, not just hidden, ignored or unreadable."""
        path = PurePosixPath(note_path)
        return not (
            note_path in self.files
            or any(map(_is_hidden, path.parts))
            or self._unseen.intersection([path, *path.parents])
        )

    def _is_wanted(self, entry: Path, slash: str = "") -> bool:
        path = self._note_path(entry)
        if _is_hidden(entry.name):
            self.hidden.append(path + slash)
        elif self._git_ignores.ignores(entry, slash):
            self.ignored.append(path + slash)
            self._unseen.add(PurePosixPath(path))
        else:
            return True
        return False

    def _visit(self, entry: Path) -> None:
        path = self._note_path(entry)
        if entry.is_symlink() and not entry.is_file():
            # A link to a folder is not followed, and a broken one may be a disk that is not mounted.
            self._unseen.add(PurePosixPath(path))
            if entry.is_dir():
                self.linked_folders.append(path)
        if entry.is_dir():
            return
        if entry.suffix.lower() not in FILE_TYPES:
            self.unknown_types[entry.suffix.lower()] += 1
        elif not entry.is_file():
            self.problems[path] = "A broken link, or not a regular file."
        elif any(unicodedata.category(character) == "Cs" for character in path):
            self.problems[path] = "Its name is not UTF-8."
        elif path in self.files:
            self.problems[path] = "Two files have this name, in different Unicode forms; one was left out."
        else:
            self.files[path] = entry

    def _unreadable(self, error: OSError) -> None:
        path = self._note_path(Path(error.filename))
        self._unseen.add(PurePosixPath(path))
        self.problems[path] = f"{error.strerror}."

    def _note_path(self, entry: Path) -> str:
        # macOS may store an accent apart from its letter.
        return unicodedata.normalize("NFC", entry.relative_to(self.root).as_posix())


class _GitIgnores:
    """Holds the rules of the .gitignore files in a folder, and of those above it in the same repository."""

    def __init__(self, root: Path) -> None:
        self._root, self._real_root = root, root.resolve()
        self._rules: dict[Path, IgnoreFilter] = {}
        above = self._real_root.parents
        top = next((each for each in [self._real_root, *above] if (each / ".git").exists()), None)
        for folder in above:
            if top and folder.is_relative_to(top):
                self._load(folder)
        # A folder that is named on the command line is wanted, even if it is a build's ignored output.
        if self.ignores(root, "/") or any(self._matches(folder, "/") for folder in above):
            self._rules.clear()

    def enter(self, folder: Path) -> None:
        self._load(self._real_root / folder.relative_to(self._root))

    def ignores(self, entry: Path, slash: str) -> bool:
        return self._matches(self._real_root / entry.relative_to(self._root), slash)

    def _load(self, folder: Path) -> None:
        if (folder / ".gitignore").is_file():
            self._rules[folder] = IgnoreFilter.from_path(folder / ".gitignore")

    def _matches(self, entry: Path, slash: str) -> bool:
        """Returns whether the entry is ignored, according to the nearest .gitignore with a matching rule."""
        for folder in filter(self._rules.__contains__, entry.parents):
            verdict = self._rules[folder].is_ignored(os.fsencode(f"{entry.relative_to(folder)}{slash}"))
            if verdict is not None:
                return verdict
        return False


def _is_hidden(name: str) -> bool:
    # "~$" begins the lock file that Word keeps beside an open document.
    return name.startswith((".", "~$"))
