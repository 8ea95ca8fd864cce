"""Puts the model's arguments into an HTTP request, each in its own place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import httpx

from shared.text import to_json

FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_MAX_PATH_VALUE = 1024
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


class BadArguments(Exception):
    """The message tells the model what to change."""


@dataclass(frozen=True, slots=True)
class Argument:
    # "path", "query", "body" for the whole body, or "property" for one of the body's.
    place: str
    # Its name in the request.
    name: str
    is_required: bool
    # OpenAPI's `style`, or "json" for a parameter that has `content`.
    style: str = "form"
    explodes: bool = True
    # The properties that its schema declares. An exploded object sends each as a parameter of its own.
    keys: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Endpoint:
    method: str
    path: str
    # By the names that the model knows.
    arguments: dict[str, Argument]
    media_type: str | None
    needs_body: bool
    # All the document's paths that take this method, also those that are no tools.
    known_paths: list[str]


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().endswith(("/json", "+json", "*/*"))


def split_path(path: str) -> tuple[str, str]:
    """Returns an operation's path and its fixed query.

    Some documents tell operations on one path apart by such a query, or by a fragment that is not sent.
    """
    path, _, fixed_query = path.partition("#")[0].partition("?")
    return path, fixed_query


def names_in(fixed_query: str) -> set[str]:
    return {name for name, _ in parse_qsl(fixed_query, keep_blank_values=True)}


def build_request(
    endpoint: Endpoint, given: dict[str, Any], base_url: str, headers: dict[str, str]
) -> httpx.Request:
    """Raises `BadArguments`. Only the names and the path are checked here, and the rest by the server."""
    _check_names(endpoint, given)
    places: dict[str, dict[Argument, Any]] = {"path": {}, "query": {}, "body": {}, "property": {}}
    for name, value in given.items():
        places[endpoint.arguments[name].place][endpoint.arguments[name]] = value
    path, fixed_query = split_path(endpoint.path)
    url = base_url + _filled_path(path, places["path"], endpoint.known_paths)
    pairs = _query(places["query"], names_in(fixed_query))
    if query := "&".join(filter(None, [fixed_query, urlencode(pairs, quote_via=quote)])):
        url += f"?{query}"
    content = None
    if endpoint.media_type and (places["body"] or places["property"] or endpoint.needs_body):
        properties = {argument.name: value for argument, value in places["property"].items()}
        content = _encoded_body(next(iter(places["body"].values()), properties), endpoint.media_type)
        headers = headers | {"content-type": endpoint.media_type}
    try:
        return httpx.Request(endpoint.method, url, headers=headers, content=content)
    except httpx.InvalidURL as error:
        raise BadArguments(f"They make no valid URL: {error}") from None


def _check_names(endpoint: Endpoint, given: dict[str, Any]) -> None:
    if unknown := [name for name in given if name not in endpoint.arguments]:
        raise BadArguments(
            f"It takes no {', '.join(unknown)}. It takes: {', '.join(endpoint.arguments) or 'none'}."
        )
    if missing := [
        name for name, each in endpoint.arguments.items() if each.is_required and name not in given
    ]:
        raise BadArguments(f"It needs {', '.join(missing)}.")


def _filled_path(path: str, values: dict[Argument, Any], known_paths: list[str]) -> str:
    texts = {argument.name: _path_text(argument.name, value) for argument, value in values.items()}
    decoded = PLACEHOLDER.sub(lambda name: texts[name[1]], path)
    # A server takes /tasks/export for its own route, and not for /tasks/{id}. Many, such as Express and
    # ASP.NET, do so in any letter case.
    depth, literal_length = path.count("/"), len(PLACEHOLDER.sub("", path))
    for other in known_paths:
        if (
            other.count("/") == depth
            and len("".join(literals := PLACEHOLDER.split(other)[::2])) > literal_length
        ):
            pattern = "[^/]+".join(map(re.escape, literals))
            if re.fullmatch(pattern, decoded, re.IGNORECASE):
                raise BadArguments(f"{decoded} is the path of another operation.")
    return PLACEHOLDER.sub(lambda name: quote(texts[name[1]], safe=",:@"), path)


def _path_text(name: str, value: Any) -> str:
    text = ",".join(map(_text, value)) if isinstance(value, list) else _text(value)
    # Escaping is not enough, since many servers and proxies decode a path before they route it.
    if (
        value is None
        or isinstance(value, dict)
        or not text.strip(". ")
        or len(text) > _MAX_PATH_VALUE
        or not text.isprintable()
        or "/" in text
        or "\\" in text
    ):
        raise BadArguments(
            f"{name} goes into the URL's path. It must be a number, or one line of up to {_MAX_PATH_VALUE} "
            "characters that has no slash or backslash and is not only dots."
        )
    return text


def _query(values: dict[Argument, Any], fixed: set[str]) -> list[tuple[str, str]]:
    """Returns the arguments' names and values. None may repeat another's name, or change a fixed one."""
    pairs: list[tuple[str, str]] = []
    for argument, value in values.items():
        taken, added = {name for name, _ in pairs}, list(_query_pairs(argument, value))
        for name, _ in added:
            if name in taken or any(_overlap(name, each) for each in fixed):
                raise BadArguments(f"{argument.name} cannot set {name}, which the query already has.")
        pairs += added
    return pairs


def _overlap(name: str, other: str) -> bool:
    """Tells whether a server may take two names for one, or one for a part of the other, as `a[b]` of `a`."""
    shorter, longer = sorted((f"{name.casefold()}[", f"{other.casefold()}["), key=len)
    return longer.startswith(shorter)


def _query_pairs(argument: Argument, value: Any) -> Iterator[tuple[str, str]]:
    """Yields the names and values that a parameter adds to the query, in its OpenAPI style."""
    if value is None:
        return
    if argument.style == "json":
        yield argument.name, to_json(value)
    elif argument.style == "deepObject":
        yield from _bracketed(argument.name, value)
    elif not isinstance(value, list | dict):
        yield argument.name, _text(value)
    elif not argument.explodes:
        items = value if isinstance(value, list) else [each for pair in value.items() for each in pair]
        yield argument.name, _DELIMITERS.get(argument.style, ",").join(map(_text, items))
    elif isinstance(value, list):
        yield from ((argument.name, _text(each)) for each in value)
    elif not argument.keys:
        raise BadArguments(f"{argument.name} cannot be an object.")
    elif unknown := [key for key in value if key not in argument.keys]:
        # They would become parameters that the operation does not offer.
        raise BadArguments(
            f"{argument.name} takes no {', '.join(unknown)}. It takes: {', '.join(argument.keys)}."
        )
    else:
        yield from ((key, _text(each)) for key, each in value.items() if each is not None)


def _encoded_body(body: Any, media_type: str) -> str:
    if is_json(media_type):
        return to_json(body)
    if not media_type.startswith(FORM):
        return _text(body)
    if not isinstance(body, dict):
        raise BadArguments("The body must be an object.")
    return urlencode([pair for name, value in body.items() for pair in _bracketed(name, value)])


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yields a nested value as `name[key]=value`. A list of plain values repeats its name."""
    if isinstance(value, dict):
        for key, each in value.items():
            if "[" in key or "]" in key:
                raise BadArguments(f"A key in {name} cannot have a square bracket. Nest objects instead.")
            yield from _bracketed(f"{name}[{key}]", each)
    elif isinstance(value, list):
        for place, each in enumerate(value):
            yield from _bracketed(f"{name}[{place}]" if isinstance(each, list | dict) else name, each)
    elif value is not None:
        yield name, _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)
