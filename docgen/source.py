"""Reads docstrings and syntax trees from the source files, without importing them."""

import ast
from collections.abc import Iterator
from functools import cache

import griffe

from docgen import ROOT

SERVER_PACKAGES = ("gateway", "agent_worker", "indexer", "shared")
_LOADER = griffe.GriffeLoader(search_paths=[ROOT, ROOT / "clients" / "python"], allow_inspection=False)


def find(path: str) -> griffe.Object:
    """Returns the module, class, function or attribute that a dotted path names, wherever it is defined."""
    _load(path.partition(".")[0])
    found: griffe.Object | griffe.Alias = _LOADER.modules_collection[path]
    return find(found.target_path) if isinstance(found, griffe.Alias) else found


@cache
def _load(package: str) -> None:
    _LOADER.load(package, try_relative_path=False)


def text_of(documented: griffe.Object | griffe.Alias) -> str:
    return documented.docstring.value if documented.docstring else ""


def doc(path: str) -> str:
    return text_of(find(path))


def details(path: str) -> str:
    """Returns a docstring without its first paragraph, which tells a maintainer what the file is for."""
    return doc(path).partition("\n\n")[2]


def field_doc(owner: type, name: str) -> str:
    """Returns the docstring under a field, which the class may have inherited."""
    for base in owner.__mro__:
        if is_ours(base):
            members = find(f"{base.__module__}.{base.__name__.partition('[')[0]}").members
            if name in members and (text := text_of(members[name])):
                return text
    return ""


def is_ours(defined: type) -> bool:
    return defined.__module__.partition(".")[0] in SERVER_PACKAGES


@cache
def tree_of(module: str) -> ast.Module:
    return ast.parse(find(module).source)


def server_modules() -> Iterator[str]:
    for package in SERVER_PACKAGES:
        for file in sorted((ROOT / package).rglob("*.py")):
            if "migrations" not in file.parts:
                yield ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def called_name(call: ast.Call) -> str:
    """Returns the last name of what is called: `send` for both `send()` and `self.client.send()`."""
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")
