"""Which notes a folder holds, and where it could not be seen."""

import os
import unicodedata
from pathlib import Path, PurePosixPath

from shared.notes.paths import FILE_TYPES


class NoteFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, Path] = {}  # by note path
        self.problems: dict[str, str] = {}
        self.linked_folders: list[str] = []
        self._unseen: set[PurePosixPath] = set()
        for parent, folders, names in os.walk(root, onerror=self._unreadable):
            folders[:] = sorted(name for name in folders if not _is_hidden(name))
            for name in [*folders, *sorted(name for name in names if not _is_hidden(name))]:
                try:
                    self._visit(Path(parent, name))
                except OSError as error:
                    self._unreadable(error)

    def lacks(self, note_path: str) -> bool:
        """Whether this note is surely not in the folder, as opposed to out of sight."""
        path = PurePosixPath(note_path)
        return not (
            note_path in self.files
            or any(map(_is_hidden, path.parts))
            or self._unseen.intersection([path, *path.parents])
        )

    def _visit(self, entry: Path) -> None:
        path = self._note_path(entry)
        if entry.is_symlink() and not entry.is_file():
            # A link to a folder is not followed, and a broken one may be a disk that is not mounted.
            self._unseen.add(PurePosixPath(path))
            if entry.is_dir():
                self.linked_folders.append(path)
        if entry.is_dir() or entry.suffix.lower() not in FILE_TYPES:
            return
        if not entry.is_file():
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


def _is_hidden(name: str) -> bool:
    # "~$" begins the lock file that Word keeps beside an open document.
    return name.startswith((".", "~$"))
