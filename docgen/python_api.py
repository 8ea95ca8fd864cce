"""The pages of the public Python packages, from the signatures and docstrings of what they export."""

import re

import griffe

from docgen.markdown import Blocks, anchor, below, code, fenced, heading, section, table
from docgen.source import find, text_of

_LINE = 100
_KIND = griffe.ParameterKind
# The fields and constructors that only Anabranch itself uses, by class.
_INTERNAL = {
    "ToolResult": {"sent_digest", "call_id", "duration_ms"},
    "ModelRequest": {"__init__", "port", "closed", "closed_at"},
    "ScriptedModel": {"__init__"},
    "Stack": {"__init__"},
}


def page(title: str, package: str) -> Blocks:
    module = find(package)
    yield from section(1, title, text_of(module))
    exports = list(map(str, module.exports or ()))
    # An async class has the methods of its sync twin.
    names = [name for name in exports if not any(name == f"Async{each}" for each in exports)]
    yield " · ".join(f"[{code(name)}](#{anchor(name)})" for name in names)
    for name in names:
        yield from _member(2, name, find(f"{package}.{name}"))


def _member(level: int, name: str, member: griffe.Object) -> Blocks:
    yield heading(level, code(name))
    if isinstance(member, griffe.Function):
        yield fenced("python", _signature(member.name, member))
    elif isinstance(member, griffe.Class) and "__init__" in member.all_members:
        constructor = find(member.all_members["__init__"].canonical_path)
        assert isinstance(constructor, griffe.Function)
        if _is_for_users(constructor, member):
            yield fenced("python", _signature(name, constructor, is_constructor=True))
    elif isinstance(member, griffe.Attribute):
        yield fenced("python", f"{name} = {_shown(member.value)}")
    yield below(level, text_of(member))
    if isinstance(member, griffe.Class):
        public = [
            find(each.canonical_path) for key, each in member.all_members.items() if _is_public(name, key)
        ]
        yield table(
            ["attribute", "type", "meaning"],
            (
                [code(each.name), code(_shown(each.annotation)) if each.annotation else "", text_of(each)]
                for each in public
                if isinstance(each, griffe.Attribute) and (each.annotation or each.docstring)
            ),
        )
        for each in public:
            if isinstance(each, griffe.Function):
                yield from _member(level + 1, f"{name}.{each.name}", each)


def _is_public(owner: str, name: str) -> bool:
    return not name.startswith("_") and name not in _INTERNAL.get(owner, ())


def _is_for_users(constructor: griffe.Function, owner: griffe.Class) -> bool:
    """False for what only the library makes, such as an error, or an object that holds its connection."""
    if "__init__" in _INTERNAL.get(owner.name, ()):
        return False
    bases = [str(base) for each in [owner, *owner.mro()] for base in each.bases]
    return "Exception" not in bases and "connection" not in constructor.parameters


def _shown(expression: object) -> str:
    """Returns an expression as a user would write it, without the names that our files give to modules."""
    return re.sub(r"\b(groups|routes)\.", "", str(expression)).replace("replies.", "models.")


def _signature(name: str, function: griffe.Function, *, is_constructor: bool = False) -> str:
    parts: list[str] = []
    for each in function.parameters:
        if each.name in ("self", "cls") or not _is_public(name, each.name):
            continue
        if each.kind is _KIND.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = "*" if each.kind is _KIND.var_positional else "**" if each.kind is _KIND.var_keyword else ""
        annotation = f": {_shown(each.annotation)}" if each.annotation else ""
        default = f" = {_shown(each.default)}" if each.default is not None and not stars else ""
        parts.append(f"{stars}{each.name}{annotation}{default}")
    start = "class" if is_constructor else "async def" if "async" in function.labels else "def"
    end = f" -> {_shown(function.returns)}" if function.returns and not is_constructor else ""
    line = f"{start} {name}({', '.join(parts)}){end}"
    lines = "".join(f"    {part},\n" for part in parts)
    return line if len(line) <= _LINE else f"{start} {name}(\n{lines}){end}"
