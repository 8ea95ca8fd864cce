"""Finds a plugin's tools and hooks although the tests have imported its modules already.

A service collects what a plugin defines while it imports it. In a test run, a module that a test imported
first defines nothing the second time, and its hooks would silently be missing. So a fresh interpreter says
what a service would find.
"""

import json
import os
import subprocess
import sys
from functools import cache

from shared.errors import StartupError
from shared.plugins.api import Hook, ToolFunction
from shared.plugins.loading import defined_by

_IMPORT_SECONDS = 120


@cache
def modules_to_load(*plugins: str) -> list[str]:
    """Returns the plugins, preceded by each module in which they define a tool or a hook."""
    if not plugins:
        return []
    # An error in a plugin is reported from here, with its traceback.
    _definitions(list(plugins))
    wanted = _definitions_in_a_fresh_interpreter(plugins)
    modules = list(dict.fromkeys([*(module for module, _, _ in wanted), *plugins]))
    found = _definitions(modules)
    if missing := [name for module, kind, name in wanted if [module, kind, name] not in found]:
        raise StartupError(
            f"{', '.join(missing)} cannot be found, since a test imported the plugin first. "
            "Make each a function at the top level of its module, or import the plugin inside the test."
        )
    return modules


def _definitions(plugins: list[str]) -> list[list[str]]:
    """Returns the module, the kind and the name of each tool and hook."""
    tools = [[each.function.__module__, "tool", each.name] for each in defined_by(plugins, ToolFunction)]
    hooks = [[each.function.__module__, each.kind, each.name] for each in defined_by(plugins, Hook)]
    # The hooks come first because their order matters.
    return hooks + tools


def _definitions_in_a_fresh_interpreter(plugins: tuple[str, ...]) -> list[list[str]]:
    result = subprocess.run(
        [sys.executable, "-P", __file__, *plugins],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=_IMPORT_SECONDS,
    )
    if result.returncode:
        raise StartupError(f"A worker could not import the plugins on its own:\n{result.stderr}")
    # The plugins may have printed something too.
    definitions: list[list[str]] = json.loads(result.stdout.rpartition("\0")[2].splitlines()[0])
    return definitions


if __name__ == "__main__":
    print("\0" + json.dumps(_definitions(sys.argv[1:])))
