"""Generates the async client's method for each route of the OpenAPI document."""

import re
import textwrap
from dataclasses import dataclass

from generator.names import GROUPS, OTHER_TAGS, STREAMS, Method
from generator.schemas import Schema, name_in

_HEADER = '''"""A method for each route of the API."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal
from uuid import UUID, uuid4

from anabranch_client import inputs
from anabranch_client import models as replies
from anabranch_client._base import OMIT, Omit
from anabranch_client._uploads import AsyncContent
from anabranch_client._wire import Request, segment

from .connection import AsyncGroup, AsyncPager
'''
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_FORMATS = {"uuid": "str | UUID", "date-time": "datetime | str"}
_JSON = "application/json"
_DOCSTRING_WIDTH = 98


@dataclass
class Argument:
    wire_name: str
    place: str
    annotation: str
    is_required: bool
    description: str

    @property
    def name(self) -> str:
        return self.wire_name.replace("-", "_")

    def declaration(self) -> str:
        if self.is_required:
            return f"{self.name}: {self.annotation}"
        if self.place == "body":
            plain = self.annotation.removesuffix(" | None")
            return f"{self.name}: {plain} | Omit{self.annotation.removeprefix(plain)} = OMIT"
        return f"{self.name}: {self.annotation.removesuffix(' | None')} | None = None"

    def value(self) -> str:
        return "idempotency_key or uuid4().hex" if self.name == "idempotency_key" else self.name


class RoutesModule:
    """`source` is the module's text. `models` and `inputs` name the schemas that it uses."""

    def __init__(self, document: Schema, schemas: dict[str, Schema]) -> None:
        self._schemas = schemas
        self._operations = {
            operation["operationId"]: operation | {"verb": verb.upper(), "path": path}
            for path, verbs in document["paths"].items()
            for verb, operation in verbs.items()
            if not OTHER_TAGS.intersection(operation["tags"])
        }
        self.models: set[str] = set()
        self.inputs: set[str] = set()
        parts, used = [_HEADER], set(STREAMS)
        for (group, docstring), methods in GROUPS.items():
            parts.append(f'class Async{group}(AsyncGroup):\n    """{docstring}"""\n')
            for name, given in methods.items():
                method = Method(given) if isinstance(given, str) else given
                used.add(method.operation)
                parts.append(textwrap.indent(self._method(name, method), "    "))
        if unnamed := self._operations.keys() - used:
            raise SystemExit(f"Name a method in generator/names.py for: {', '.join(sorted(unnamed))}")
        self.source = "\n".join(parts)

    def _method(self, name: str, method: Method) -> str:
        if not (operation := self._operations.get(method.operation)):
            raise SystemExit(f"generator/names.py names a route that the API lacks: {method.operation}")
        arguments = self._arguments(operation, method)
        prefix, returns, statement = self._reply(operation, method)
        hidden = {*method.fixed, *method.without, *(("limit", "cursor") if "Pager" in returns else ())}
        taken = [each for each in arguments if each.wire_name not in hidden]
        required = [each.declaration() for each in taken if each.is_required]
        optional = [each.declaration() for each in taken if not each.is_required]
        signature = ", ".join(["self", *required, *(["*"] if optional else []), *optional])
        request = _request(
            operation, method, [each for each in arguments if each in taken or each.wire_name in method.fixed]
        )
        lines = [_docstring(operation, method, taken), f"request = {request}", statement]
        return (
            f"{prefix}def {name}({signature}) -> {returns}:\n"
            + textwrap.indent("\n".join(lines), "    ")
            + "\n"
        )

    def _arguments(self, operation: Schema, method: Method) -> list[Argument]:
        arguments = []
        for each in operation.get("parameters", ()):
            # An ETag here is the number of a revision or a version.
            annotation = "int | str" if each["name"] == "if-match" else self._annotation(each["schema"])
            is_required = each["required"] or each["name"] in method.required
            arguments.append(
                Argument(each["name"], each["in"], annotation, is_required, each.get("description", ""))
            )
        content = operation.get("requestBody", {}).get("content", {})
        if _JSON in content:
            body = self._resolved(content[_JSON]["schema"])
            arguments += [
                Argument(
                    name,
                    "body",
                    self._annotation(each),
                    name in body.get("required", ()),
                    each.get("description", ""),
                )
                for name, each in body["properties"].items()
            ]
        elif content:
            description = (
                "Text, bytes, a `Path`, a file opened in binary mode, or chunks of bytes. "
                "Only the first three can be sent again after a broken connection."
            )
            arguments.append(Argument("content", "content", "AsyncContent", True, description))
        return arguments

    def _reply(self, operation: Schema, method: Method) -> tuple[str, str, str]:
        """Returns what precedes `def`, the return type, and the statement that sends `request`."""
        content = operation["responses"][min(operation["responses"])].get("content", {})
        if not content:
            return "async ", "None", "await self._connection.send(request)"
        if method.chunked:
            return "", "AsyncIterator[bytes]", "return self._connection.download(request)"
        if _JSON not in content or method.returns == "bytes":
            return (
                "async ",
                "bytes",
                "response = await self._connection.send(request)\nreturn response.content",
            )
        schema = content[_JSON]["schema"]
        fields = self._schemas[name_in(schema["$ref"])]["properties"] if "$ref" in schema else {}
        is_list = operation["verb"] == "GET" and {"items", "next_cursor"} <= fields.keys()
        model = method.returns or name_in((fields["items"]["items"] if is_list else schema)["$ref"])
        self.models.add(model)
        if is_list:
            backwards = ", backwards=True" if method.backwards else ""
            pager = f"AsyncPager(self._connection, request, replies.{model}{backwards})"
            return "", f"AsyncPager[replies.{model}]", f"return {pager}"
        return "async ", f"replies.{model}", f"return await self._connection.fetch(request, replies.{model})"

    def _resolved(self, schema: Schema) -> Schema:
        """Returns the schema of a body, which may be optional."""
        return self._schemas[name_in(schema.get("anyOf", [schema])[0]["$ref"])]

    def _annotation(self, schema: Schema) -> str:
        match schema:
            case {"$ref": reference}:
                self.inputs.add(name_in(reference))
                return f"inputs.{name_in(reference)}"
            case {"anyOf": choices}:
                return " | ".join(map(self._annotation, choices))
            case {"enum": values}:
                return f"Literal{values!r}"
            case {"type": "array"}:
                return f"Sequence[{self._annotation(schema['items'])}]"
            case {"type": "object"}:
                return "Mapping[str, Any]"
            case {"type": kind}:
                return _FORMATS.get(schema.get("format", ""), _TYPES[kind])
        return "Any"


def _request(operation: Schema, method: Method, arguments: list[Argument]) -> str:
    # Only a note's path has slashes of its own.
    path = re.sub(r"\{(\w+)\}", r"{segment(\1)}", operation["path"]).replace("(path)", "(path, slashes=True)")
    parts = [repr(operation["verb"]), f"f{path!r}" if "{" in path else repr(path)]
    fixed = {name: repr(value) for name, value in method.fixed.items()}
    for place, keyword in (("query", "query"), ("header", "headers"), ("body", "body")):
        values = [
            f"{each.wire_name!r}: {fixed.get(each.wire_name) or each.value()}"
            for each in arguments
            if each.place == place
        ]
        if values:
            parts.append(f"{keyword}={{{', '.join(values)}}}")
    names = {each.name for each in arguments}
    if "content" in names:
        parts.append("content=content")
    if method.repeatable or operation["verb"] in ("GET", "PUT") or "idempotency_key" in names:
        parts.append("repeatable=True")
    if method.wait:
        parts.append(f"wait={method.wait}")
    return f"Request({', '.join(parts)})"


def _docstring(operation: Schema, method: Method, arguments: list[Argument]) -> str:
    text = method.doc or operation.get("description") or f"{operation['summary'].capitalize()}."
    paragraphs = [*text.split("\n\n"), f"Calls `{operation['verb']} {operation['path']}`."]
    blocks = [textwrap.fill(each, _DOCSTRING_WIDTH) for each in paragraphs]
    if described := [f"- `{each.name}`: {each.description}" for each in arguments if each.description]:
        lines = (
            textwrap.fill(" ".join(each.split()), _DOCSTRING_WIDTH, subsequent_indent="  ")
            for each in described
        )
        blocks.append("\n".join(lines))
    escaped = "\n\n".join(blocks).replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return f'"""{escaped}\n"""'
