"""A gateway, worker or indexer as a child process, run by the same command as in a deployment."""

import sys
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from anabranch.errors import PortTaken
from anabranch.local.ports import LOOPBACK
from anabranch.local.process import Process


class ServiceProcess(Process):
    def __init__(self, name: str, folder: Path, port: int, environment: Mapping[str, str]) -> None:
        super().__init__(name, folder)
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        self._environment = environment

    def start(self) -> None:
        self.launch()
        self.wait_until_up()

    def launch(self) -> None:
        # -P: a `shared` or `gateway` folder of the user's, where they run this, must not be taken for ours.
        command = [sys.executable, "-P", "-m", "anabranch", self.name, f"--port={self.port}"]
        self.spawn(command, env=self._environment)

    def wait_until_up(self) -> None:
        """Waits until the service is healthy. Raises `PortTaken` if another process has bound its port."""
        self.wait_until(self._answers, seconds=120)

    def _answers(self) -> bool:
        connection = HTTPConnection(LOOPBACK, self.port, timeout=5)
        try:
            connection.connect()
            # An answer alone proves nothing: any of our services, and many others, would give it.
            if not self._listens():
                raise PortTaken(self.port)
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    def _listens(self) -> bool:
        try:
            sockets = psutil.Process(self.pid).net_connections("tcp4")
        except psutil.NoSuchProcess:
            return False
        return any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (self.port,) for each in sockets)
