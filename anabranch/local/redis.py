"""A local Redis server. Persistence is off, because all durable state is in Postgres."""

from collections.abc import Sequence
from pathlib import Path

import redis

from anabranch.local.conda import conda_prefix
from anabranch.local.folders import kept_secret, make_private, write_private
from anabranch.local.ports import LOOPBACK, free_port
from anabranch.local.process import Process

PACKAGE = "redis-server 8.*"


class Redis(Process):
    def __init__(self, folder: Path, *, port: int | None = None, config: Sequence[str] = ()) -> None:
        self._config = config
        self._folder = make_private(folder.absolute())
        super().__init__("redis", self._folder)
        self.port = port or free_port()
        self._password = kept_secret(self._folder / "password")
        self.url = f"redis://:{self._password}@{LOOPBACK}:{self.port}/0"

    def start(self) -> None:
        # The password goes in a config file, because every account can read a command line.
        config = self._folder / "redis.conf"
        lines = f"bind {LOOPBACK}", f"port {self.port}", f"requirepass {self._password}", 'save ""'
        write_private(config, "\n".join([*lines, *self._config, ""]))
        self.spawn([conda_prefix(PACKAGE) / "bin/redis-server", config], cwd=self._folder, env={})
        self.wait_until(self._answers)

    def _answers(self) -> bool:
        try:
            with redis.Redis(LOOPBACK, self.port, password=self._password, socket_timeout=2) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
