"""Starts the processes of `dev` in order, keeps them alive, and stops them in reverse."""

import fcntl
import os
import secrets
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from threading import Thread
from typing import NoReturn

import redis as redis_client

from anabranch import terminal
from anabranch.dev.watcher import Watcher
from anabranch.errors import PortTaken, StackError
from anabranch.local import conda, postgres, redis, state
from anabranch.local.folders import kept_secret, make_private
from anabranch.local.ports import free_port, gateway_port
from anabranch.local.process import Process, identity
from anabranch.local.service import ServiceProcess
from anabranch.settings import data_dir
from shared.errors import StartupError
from shared.settings import Settings, load_settings
from shared.settings.agent import OFFLINE

_SERVICES = ("gateway", "worker", "indexer")
_RESTARTS_A_MINUTE = 5
_TRIES_FOR_PORTS = 3


class DevStack:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.data_dir = data_dir(settings)
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = make_private(state.dev_folder(self.data_dir))
        self._postgres = postgres.Postgres(self.folder / "postgres")
        self._redis = redis.Redis(self.folder / "redis")
        self._database_url = settings.database_url or self._postgres.url
        self._watcher = Watcher()
        # The gateway's port, once it has started.
        self._port: int | None = None
        self._started: list[postgres.Postgres | redis.Redis | ServiceProcess] = []

    @property
    def model(self) -> str:
        return self._settings.model or next(iter(self._settings.models), OFFLINE)

    @contextmanager
    def running(self, port: int | None) -> Iterator[state.DevState]:
        with self._lock_data_dir():
            try:
                self._stop()  # what a killed run left, which may hold the port
                gateway_port(port)  # so that a taken one is refused before anything is installed or started
                self._watcher.changes(self._settings.plugins)  # so that no early edit is missed
                yield self._start(port)
            finally:
                terminal.ignore_stop_signals()
                self._stop()

    def keep_alive(self) -> NoReturn:
        """Restarts the services when a plugin or the settings change, and any child process that exits.

        Raises if processes exit too often within a minute.
        """
        restarts: deque[float] = deque(maxlen=_RESTARTS_A_MINUTE)
        is_broken = False
        while True:
            if changed := self._watcher.changes(self._settings.plugins):
                terminal.remark(f"{', '.join(changed)} changed; restarting the services")
                is_broken = not self._reload()
            for process in self._started:
                if process.running or (is_broken and isinstance(process, ServiceProcess)):
                    continue
                if len(restarts) == restarts.maxlen and time.monotonic() - restarts[0] < 60:
                    process.check()
                restarts.append(time.monotonic())
                terminal.warn(f"{process.name} ended; starting it again. See {process.previous_log}")
                process.start()

    def _reload(self) -> bool:
        """Restarts the services at the same URL, with the settings as they are now. Tells if all came up."""
        services = [each for each in self._started if isinstance(each, ServiceProcess)]
        try:
            self._settings = load_settings()
            _stop_all(services)
            self._started = [each for each in self._started if each not in services]
            self._start_on_free_ports(self._port)
        except (StartupError, StackError) as error:
            terminal.warn(f"{error}\nSave a fix, and the services start again.")
            return False
        terminal.remark("The services are ready again")
        return True

    @contextmanager
    def _lock_data_dir(self) -> Iterator[None]:
        with (self.folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                other = state.running_dev(self.data_dir)
                where = f", at {other.url}" if other else ""
                raise StackError(
                    f"`anabranch dev` is already running on {self.data_dir}{where}. "
                    "Stop it, or set ANABRANCH_DATA_DIR to another folder."
                ) from None
            yield

    def _start(self, port: int | None) -> state.DevState:
        # This import takes about as long as the stores take to start.
        Thread(target=import_module, args=["anabranch.dev.database"], daemon=True).start()
        if self._settings.redis_url:
            _check_redis(self._settings.redis_url)
        else:
            self._start_server(self._redis, redis.PACKAGE)
        if not self._settings.database_url:
            self._start_server(self._postgres, postgres.PACKAGE)
        from anabranch.dev.database import prepare

        key = prepare(
            self._settings.model_copy(update={"database_url": self._database_url}), self.folder / "key"
        )

        terminal.remark("Starting the gateway, a worker and the indexer")
        dev = state.DevState(identity(os.getpid()), self._start_on_free_ports(port), key, self._database_url)
        state.publish(self.data_dir, dev)
        return dev

    def _start_on_free_ports(self, port: int | None) -> str:
        """Starts the services, retrying with new ports if another process takes one before they bind it."""
        for _ in range(_TRIES_FOR_PORTS - 1):
            try:
                return self._start_services(port)
            except PortTaken:
                while self._started and isinstance(self._started[-1], ServiceProcess):
                    self._started[-1].stop()
                    self._started.pop()
        return self._start_services(port)

    def _start_services(self, port: int | None) -> str:
        """Starts the gateway, a worker and the indexer, and returns the gateway's URL."""
        ports = {"gateway": gateway_port(port), "worker": free_port(), "indexer": free_port()}
        environment = self._environment(ports["indexer"])
        services = [ServiceProcess(name, self.folder, ports[name], environment) for name in _SERVICES]
        for service in services:
            service.launch()
            self._started.append(service)
        for service in services:
            service.wait_until_up()
        self._port = ports["gateway"]
        return services[0].url

    def _start_server(self, server: postgres.Postgres | redis.Redis, package: str) -> None:
        if not conda.is_installed(package):
            terminal.remark(f"Installing {package} from conda-forge (once)")
        server.start()
        self._started.append(server)

    def _environment(self, indexer_port: int) -> dict[str, str]:
        ours = {
            "ANABRANCH_DATABASE_URL": self._database_url,
            "ANABRANCH_REDIS_URL": self._settings.redis_url or self._redis.url,
            "ANABRANCH_DATA_DIR": str(self.data_dir),
            "ANABRANCH_INDEXER_URL": f"http://127.0.0.1:{indexer_port}",
            "ANABRANCH_MODEL": self.model,
        }
        if not self._settings.internal_token:
            ours["ANABRANCH_INTERNAL_TOKEN"] = secrets.token_hex(24)
        if not self._settings.credentials_key:
            # The key is saved to disk, since a waiting turn's credentials must survive a restart.
            ours["ANABRANCH_CREDENTIALS_KEY"] = kept_secret(self.folder / "credentials-key")
        if "drain_seconds" not in self._settings.model_fields_set:
            # Make Ctrl-C fast. Running turns are released and resume at the next start.
            ours["ANABRANCH_DRAIN_SECONDS"] = "0"
        return {**os.environ, **ours}

    def _stop(self) -> None:
        state.withdraw(self.data_dir)
        launched: list[Process] = [
            process for process in self._started if isinstance(process, ServiceProcess)
        ]
        _stop_all(launched or [Process(name, self.folder) for name in _SERVICES])
        _stop_all([self._redis, self._postgres])


def _stop_all(processes: Sequence[Process]) -> None:
    with ThreadPoolExecutor() as threads:
        list(threads.map(Process.stop, processes))


def _check_redis(url: str) -> None:
    # The services would start without it and work slowly, which hides a mistyped URL.
    try:
        with redis_client.Redis.from_url(url, socket_connect_timeout=5, socket_timeout=5) as client:
            client.ping()
    except (redis_client.RedisError, ValueError) as error:
        raise StackError(f"Cannot use the Redis of ANABRANCH_REDIS_URL: {error}") from None
