"""Puts the built console into the wheel."""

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

    def _tasks(self) -> dict[str, Any]:
        return runpy.run_path(f"{self.root}/web/tasks.py")
