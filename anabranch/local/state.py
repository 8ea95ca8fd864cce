"""Reads and writes the private state file through which other commands find a running `anabranch dev`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from anabranch.local.folders import write_private
from anabranch.local.process import find_process


@dataclass(frozen=True)
class DevState:
    process: str  # the identity of `dev` itself
    url: str
    key: str
    database_url: str


def dev_folder(data_dir: Path) -> Path:
    return data_dir / "dev"


def publish(data_dir: Path, state: DevState) -> None:
    write_private(_file(data_dir), json.dumps(asdict(state)))


def withdraw(data_dir: Path) -> None:
    _file(data_dir).unlink(missing_ok=True)


def running_dev(data_dir: Path) -> DevState | None:
    try:
        state = DevState(**json.loads(_file(data_dir).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    # A killed `dev` leaves its file behind, and its port may be a stranger's by now.
    return state if find_process(state.process) else None


def _file(data_dir: Path) -> Path:
    return dev_folder(data_dir) / "state.json"
