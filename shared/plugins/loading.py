"""Imports the modules that the `plugins` setting names, and finds what they define."""

import sys
import traceback
from functools import cache
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from typing import TypeVar

from shared.errors import StartupError
from shared.plugins.api import DEFINED

T = TypeVar("T")


def defined_by(plugins: list[str], kind: type[T]) -> list[T]:
    """Returns the plugins' tools or hooks, each once, in the order of their definition."""
    found = {id(each): each for plugin in plugins for each in _load(plugin) if isinstance(each, kind)}
    return list(found.values())


def search_the_current_folder() -> None:
    # It comes last, so that a `shared` or `gateway` in it is not taken for ours.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


@cache
def _load(plugin: str) -> list[object]:
    """Returns what importing the plugin defined, and what it took from modules that were loaded before."""
    search_the_current_folder()
    defined: list[object] = []
    collecting = DEFINED.set(defined)
    try:
        module = import_module(plugin)
    except Exception:
        raise StartupError(
            f"The plugin {plugin} (ANABRANCH_PLUGINS) cannot be imported.\n{traceback.format_exc().rstrip()}"
        ) from None
    finally:
        DEFINED.reset(collecting)
    named = list(vars(module).values())
    hooks = [hook for each in named if isfunction(each) for hook in getattr(each, "anabranch_hooks", ())]
    return [*defined, *named, *hooks]
