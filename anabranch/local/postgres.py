"""A Postgres server on loopback, for root as for any other user."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from anabranch.errors import StackError
from anabranch.local.conda import conda_prefix
from anabranch.local.folders import kept_secret, make_private, write_private
from anabranch.local.ports import LOOPBACK, free_port
from anabranch.local.process import Process, is_alive

# A cluster's files fit one major version only.
PACKAGE = "postgresql 17.*"
# Postgres refuses to run as root, so root runs it under this id, which by convention has no account.
_SERVER_ID = 60_999
_OLD_BACKENDS_SECONDS = 15
_ENVIRONMENT = {"LC_ALL": "C"}
_UTF8_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


class Postgres(Process):
    def __init__(self, folder: Path, *, port: int | None = None, fsync: bool = True) -> None:
        self._folder = make_private(folder.absolute())
        # SIGINT is the fast shutdown; on SIGTERM Postgres would wait for its clients to leave.
        super().__init__("postgres", self._folder, stop_signal=signal.SIGINT, stop_seconds=30)
        self._cluster = self._folder / "cluster"
        self._fsync = fsync
        self.port = port or free_port()
        self._password = kept_secret(self._folder / "password")
        self.url = f"postgresql://postgres:{self._password}@{LOOPBACK}:{self.port}/postgres"

    def start(self) -> None:
        programs = conda_prefix(PACKAGE) / "bin"
        self.stop()
        if not self._cluster.exists():
            self._create_cluster(programs)
        self._drop_stale_lock()
        deadline = time.monotonic() + _OLD_BACKENDS_SECONDS
        while True:
            try:
                return self._launch(programs)
            except StackError as error:
                # The backends of a killed server take a moment to notice and leave.
                if "is still in use" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def _launch(self, programs: Path) -> None:
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if self._fsync else "off",
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self.spawn(
            [programs / "postgres", "-D", _seen_from_inside(self._cluster), *flags],
            cwd=self._cluster,
            env=_ENVIRONMENT,
            **_account_for(self._cluster, _SERVER_ID),
        )
        self.wait_until(self._accepts_connections, seconds=120)

    def _create_cluster(self, programs: Path) -> None:
        # Built aside and moved into place, so that an interrupted run leaves no half of a cluster.
        draft = self._folder / "draft"
        if draft.exists():
            shutil.rmtree(draft)
        make_private(draft / "cluster")
        write_private(draft / "password", self._password)
        command = [
            str(programs / "initdb"),
            f"--pgdata={_seen_from_inside(draft / 'cluster')}",
            "--pwfile=../password",
            "--username=postgres",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            f"--lc-ctype={_UTF8_LOCALE}",
            "--locale-provider=builtin",
            "--builtin-locale=C.UTF-8",
            *([] if self._fsync else ["--no-sync"]),
        ]
        # Unlike the server, initdb needs an account that has a name.
        account = _account_for(draft, pwd.getpwnam("nobody").pw_uid)
        result = subprocess.run(
            command,
            cwd=draft / "cluster",
            env=_ENVIRONMENT,
            capture_output=True,
            text=True,
            timeout=120,
            **account,
        )
        if result.returncode != 0:
            raise StackError(f"Could not create a database in {self._folder}: {result.stderr.strip()}")
        (draft / "cluster").rename(self._cluster)
        shutil.rmtree(draft)

    def _drop_stale_lock(self) -> None:
        """Remove a dead server's lock file, which Postgres honours while any process has its id."""
        if lines := self._lock_file():
            with suppress(psutil.NoSuchProcess):
                holder = psutil.Process(int(lines[0]))
                if not is_alive(holder) or holder.name() != "postgres":
                    (self._cluster / "postmaster.pid").unlink()

    def _accepts_connections(self) -> bool:
        lines = self._lock_file()
        return len(lines) >= 8 and lines[0] == str(self.pid) and lines[7].strip() == "ready"

    def _lock_file(self) -> list[str]:
        try:
            return (self._cluster / "postmaster.pid").read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []


def _account_for(folder: Path, uid_for_root: int) -> dict[str, Any]:
    """Returns Popen's user and group options for Postgres. When run as root, also chowns `folder`."""
    if os.geteuid() != 0:
        return {}
    if folder.stat().st_uid != uid_for_root:
        for path in [*folder.rglob("*"), folder]:
            os.chown(path, uid_for_root, _SERVER_ID, follow_symlinks=False)
    return {"user": uid_for_root, "group": _SERVER_ID, "extra_groups": []}


def _seen_from_inside(folder: Path) -> Path:
    """Returns a path to `folder`, the child's working directory, that bypasses its private parents."""
    shortcut = Path("/proc/self/cwd")
    return shortcut if os.geteuid() == 0 and shortcut.exists() else folder
