"""PgBouncer in transaction mode, in front of one of the test's own Postgres servers."""

import os
import pwd
import shutil
from urllib.parse import urlsplit

from anabranch.local.folders import make_private, write_private
from anabranch.local.ports import LOOPBACK, free_port
from anabranch.local.process import Process

PROGRAM = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer(Process):
    """Beyond its addresses, its users and the given lines, it has PgBouncer's default settings."""

    def __init__(self, folder, postgres_url, *config):
        self._folder, self._postgres, self._config = make_private(folder), urlsplit(postgres_url), config
        super().__init__("pgbouncer", folder)
        self.port = free_port()
        self.url = self.url_for(postgres_url)

    def url_for(self, database_url):
        parts = urlsplit(database_url)
        return parts._replace(netloc=f"{parts.username}:{parts.password}@{LOOPBACK}:{self.port}").geturl()

    def start(self):
        assert PROGRAM, "pgbouncer is not installed"
        postgres = self._postgres
        lines = [
            *("[databases]", f"* = host={postgres.hostname} port={postgres.port}", "[pgbouncer]"),
            *(f"listen_addr = {LOOPBACK}", f"listen_port = {self.port}", "unix_socket_dir ="),
            *("auth_type = scram-sha-256", "auth_file = users.txt", "pool_mode = transaction", *self._config),
        ]
        write_private(self._folder / "pgbouncer.ini", "\n".join([*lines, ""]))
        write_private(self._folder / "users.txt", f'"{postgres.username}" "{postgres.password}"\n')
        account = {}
        if os.geteuid() == 0:
            # PgBouncer refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for name in (".", "pgbouncer.ini", "users.txt"):
                os.chown(self._folder / name, nobody.pw_uid, nobody.pw_gid)
        self.spawn([PROGRAM, "pgbouncer.ini"], cwd=self._folder, env={}, **account)
        self.wait_until(lambda: "process up" in self.log.read_text())
