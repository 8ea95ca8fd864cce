"""Checks a model's answer against a caller's JSON Schema.

The check runs in a process of its own, since a schema can be written so that checking takes years.
"""

import asyncio
import json
import re
import sys
from typing import Any, NoReturn

import jsonschema_rs

_CHECK_SECONDS = 5
_MOST_PROBLEMS = 5
_FENCE = re.compile(r"\A```\w*\n|```\Z")
_CHECKS_AT_ONCE = asyncio.Semaphore(4)


def validator_for(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """Raises `ValueError` for what is no schema, or refers to another document."""
    return jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)


async def checked_output(schema: dict[str, Any], answer: str) -> str:
    """Gives the answer's JSON if it fits the schema. Raises `ValueError`, which says what is wrong."""
    text = _FENCE.sub("", answer.strip()).strip()
    pipe = asyncio.subprocess.PIPE
    async with _CHECKS_AT_ONCE:
        child = await asyncio.create_subprocess_exec(sys.executable, "-P", __file__, stdin=pipe, stdout=pipe)
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                problems, _ = await child.communicate(json.dumps([schema, text]).encode())
        except TimeoutError:
            raise ValueError("It takes too long to check against the schema.") from None
        finally:
            if child.returncode is None:
                child.kill()
    if problems or child.returncode:
        raise ValueError(problems.decode() or "It cannot be checked against the schema.")
    return text


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a schema cannot refer to another document")


def _problems(schema: dict[str, Any], text: str) -> list[str]:
    try:
        errors = validator_for(schema).iter_errors(json.loads(text))
    except (ValueError, RecursionError) as error:
        return [f"It is not JSON: {error}."]
    return [f"At /{'/'.join(map(str, each.instance_path))}: {each.message[:300]}." for each in errors]


if __name__ == "__main__":
    sys.stdout.buffer.write(
        " ".join(_problems(*json.load(sys.stdin))[:_MOST_PROBLEMS]).encode(errors="replace")
    )
