"""Compiles and applies JSON Schemas, with no bound on the cost. `schema_checks` calls these in a child."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs

_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARACTERS = 300
_OPENING_FENCE = re.compile(r"```(?:[A-Za-z][\w-]*)?\s*")
_CLOSING_FENCE = re.compile(r"\s*(?:```|\Z)")


def schema_problem(schema: dict[str, Any]) -> str | None:
    """Returns why the JSON Schema cannot be used, or None if it can."""
    try:
        _validator_for(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error).partition("\n")[0][:_MAX_PROBLEM_CHARACTERS]
    return None


def find_output(schema: dict[str, Any], answer: str) -> tuple[str | None, str]:
    """Returns the JSON text in the answer that fits the schema and "", or None and what is wrong.

    The JSON is the whole answer, or else a fenced block in it, which may have prose around it.
    """
    try:
        found = [(answer, json.loads(answer))]
    except (ValueError, RecursionError) as error:
        if not (found := list(_fenced_json(answer))):
            return None, f"It is not JSON: {error}."
    validator = _validator_for(schema)
    try:
        fitting = [(text, value) for text, value in found if validator.is_valid(value)]
        if not fitting:
            errors = islice(validator.iter_errors(found[-1][1]), _MAX_PROBLEMS)
            return None, " ".join(map(_describe, errors))
    except ValueError as error:
        return None, f"It cannot be checked against the schema: {error}."
    if any(value != fitting[0][1] for _, value in fitting):
        return None, "It has several different JSON values. Give only one."
    return fitting[0][0], ""


def _fenced_json(answer: str) -> Iterator[tuple[str, Any]]:
    """Yields the text and value of each Markdown code block that is JSON. Its strings may contain fences."""
    decoder, position = json.JSONDecoder(), 0
    while opening := _OPENING_FENCE.search(answer, position):
        start = position = opening.end()
        try:
            value, end = decoder.raw_decode(answer, start)
        except (ValueError, RecursionError):
            continue
        if closing := _CLOSING_FENCE.match(answer, end):
            position = closing.end()
            yield answer[start:end], value


def _describe(error: jsonschema_rs.ValidationError) -> str:
    return f"At /{'/'.join(map(str, error.instance_path))}: {error.message[:_MAX_PROBLEM_CHARACTERS]}."


def _validator_for(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a schema cannot refer to another document")
