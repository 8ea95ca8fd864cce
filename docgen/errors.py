"""The page of errors, from every place in the source that makes one with a fixed code."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from docgen.markdown import Blocks, code, codes, section, table
from docgen.source import called_name, details, doc, server_modules, tree_of
from docgen.strings import GAP, Scope, possible_strings
from shared.errors import ApiError
from shared.limits.quotas import Amount, QuotaUsage
from shared.settings import Settings

_CODE = re.compile(r"[a-z]+(_[a-z]+)*")
_VARIABLE = re.compile(r"[A-Z_]+")
# No client gets the codes of these errors: the model reads a tool's, and the indexer logs its models'.
_LEFT_OUT = ("agent_worker.tools.", "indexer.models.")
_IMPORTS = "agent_worker.portability.importing."


@dataclass(frozen=True)
class _Error:
    code: str
    # None for an error that answers no request.
    status: int | None
    texts: list[str]
    settings: list[str]


def page() -> Blocks:
    found = {
        module: list(_errors_in(module)) for module in server_modules() if not module.startswith(_LEFT_OUT)
    }
    of_imports = [each for module in found if module.startswith(_IMPORTS) for each in found[module]]
    others = [each for module in found if not module.startswith(_IMPORTS) for each in found[module]]
    yield from section(
        1, "Errors", details("shared.errors"), f"In a message below, {GAP} stands for a value."
    )
    yield from section(2, "Refused requests")
    yield _table([*(each for each in others if each.status), *_quota_errors()])
    yield from section(2, "Failed turns and jobs", doc("shared.chats.views.Failure"))
    yield _table([each for each in others if not each.status])
    yield from section(2, "Failed imports, and what an import skips")
    yield _table([_Error(each.code, None, each.texts, each.settings) for each in of_imports])


def _table(errors: list[_Error]) -> str:
    alike = defaultdict(list)
    for error in errors:
        alike[error.code, str(error.status or "")].append(error)
    rows = []
    for (name, status), group in sorted(alike.items()):
        texts = dict.fromkeys(text.replace("<", "&lt;") for each in group for text in each.texts)
        settings = sorted({setting for each in group for setting in each.settings})
        rows.append(
            [code(name), status, "<br>".join(sorted(texts, key=lambda text: text[0] != "*")), codes(settings)]
        )
    return table(["code", "status", "message", "setting"], rows)


def _quota_errors() -> Iterator[_Error]:
    """Makes an error for each limit, since these are worded from a table."""
    time = datetime(2000, 1, 1, tzinfo=UTC)
    for name in get_args(Amount):
        error = QuotaUsage(name, False, 1, 1, "default", time, time).api_error()
        text = re.sub(r"\d[\d-]*( bytes?)?", GAP, error.message)
        has_default = f"user_{name}" in Settings.model_fields
        yield _Error(error.code, error.status, [text], [str(error.setting)] if has_default else [])


def _errors_in(module: str) -> Iterator[_Error]:
    tree = tree_of(module)
    makers = _makers(tree)
    for call, scopes in _calls(tree, [tree]):
        # `super().__init__(code, message)` makes an error of the class that it stands in.
        owner = scopes[1] if called_name(call) == "__init__" else None
        maker = getattr(owner, "name", called_name(call))
        if maker == "partial":
            maker, call = ast.unparse(call.args[0]), ast.Call(call.args[0], call.args[1:], call.keywords)
        if maker not in makers or len(call.args) < 2:
            continue
        texts = [each for each in possible_strings(call.args[1], scopes) if re.search(r"\w", each)]
        if owner and (meaning := ast.get_docstring(owner)):
            texts.insert(0, f"*{meaning}*")
        arguments = [*call.args[2:], *(each.value for each in call.keywords if each.arg == "setting")]
        settings = [text for each in arguments for text in possible_strings(each, scopes)]
        for name in filter(_CODE.fullmatch, possible_strings(call.args[0], scopes)):
            yield _Error(name, makers[maker], texts, list(filter(_VARIABLE.fullmatch, settings)))


def _makers(tree: ast.Module) -> dict[str, int | None]:
    """Returns the status for each class or function that makes an error of a code and a message."""
    makers: dict[str, int | None] = {"Failure": None, "ModelError": None}
    makers |= {each.__name__: each.status for each in ApiError.__subclasses__()}
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            used = list(map(ast.unparse, node.bases))
        elif isinstance(node, ast.FunctionDef) and "code" in [each.arg for each in node.args.args]:
            used = [called_name(each) for each in ast.walk(node) if isinstance(each, ast.Call)]
        else:
            continue
        for each in sorted(makers.keys() & used):
            makers[node.name] = makers[each]
    return makers


def _calls(node: ast.AST, scopes: list[Scope]) -> Iterator[tuple[ast.Call, list[Scope]]]:
    """Yields each call, with the scopes around it, innermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Call):
            yield child, scopes
        yield from _calls(child, [child, *scopes] if isinstance(child, Scope) else scopes)
