"""Puts the built console and the Python client into the wheel."""

import runpy
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ConsoleBuildHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        return [] if self._tasks()["path_has_node"]() else ["py-rattler>=0.15"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install serves the checkout's own build, which `make console` keeps current.
        if version != "editable":
            self._tasks()["build_console"]()
            # The client gets a folder of its own, which a .pth file adds to the end of `sys.path`. So this
            # wheel shares no file with the client's own, and either can be removed without harm to the other.
            build_data["force_include"] |= {
                f"{self.root}/clients/python/anabranch_client": "anabranch-bundled/anabranch_client",
                f"{self.root}/clients/python/anabranch-bundled.pth": "anabranch-bundled.pth",
            }

    def _tasks(self) -> dict[str, Any]:
        return runpy.run_path(f"{self.root}/web/tasks.py")
