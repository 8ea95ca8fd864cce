"""The official clients, in Python and in Node, each reading one streamed answer."""

import asyncio
import itertools
import json
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import openai

from anabranch.testing.steps import Call
from tests.support.node import node_environment

NODE_CLIENTS = Path(__file__).parent / "node_clients"
WEATHER = {"name": "weather", "description": "The weather", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", **WEATHER}]
WRITE = Call("write_note", {"path": "a.md", "content": "Otters."})


@dataclass
class Reading:
    """What a client has made of an answer. Await it for the end."""

    text: str = ""
    final: dict | None = None
    error: str | None = None
    has_text: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Future | None = None

    def __await__(self):
        yield from asyncio.wait_for(asyncio.shield(self.ended), 60).__await__()
        return self


def sdk_for(user):
    return openai.AsyncOpenAI(
        base_url=f"{user.url}/v1", api_key=user.token, max_retries=0, http_client=user.sdk_http
    )


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def output_for(call_id, output="rain"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def approval(request_id, **decision):
    return {"type": "mcp_approval_response", "approval_request_id": request_id, **decision}


async def traces_of(stack, text):
    """Gives the tables and the keys in Redis that hold the text."""
    found = []
    for (table,) in await stack.sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        if await stack.sql.fetchval(f"SELECT count(*) FROM {table} t WHERE strpos(t::text, $1) > 0", text):
            found.append(table)
    logs = [key async for key in stack.redis.scan_iter(_type="list")]
    return found + [key for key in logs if text in str(await stack.redis.lrange(key, 0, -1))]


def ag_ui_question(content):
    return said("user", content, id=uuid4().hex)


def read_in_python(user, api, *, stop=False, **body):
    reading = Reading()

    async def read():
        sdk = sdk_for(user)
        opening = (sdk.chat.completions if api == "chat" else sdk.responses).stream(**body)
        try:
            async with opening as stream:
                async for event in stream:
                    if event.type in ("content.delta", "response.output_text.delta") and event.delta:
                        reading.text += event.delta
                        reading.has_text.set()
                        if stop:
                            return
                final = await (
                    stream.get_final_completion() if api == "chat" else stream.get_final_response()
                )
                reading.final = final.to_dict(warnings=False)
        except openai.APIError as error:
            reading.error = error.code

    reading.ended = asyncio.create_task(read())
    return reading


@asynccontextmanager
async def node_reader():
    """Gives a function like `read_in_python`, which also knows the API `agUi`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**24}
    environment = await node_environment(NODE_CLIENTS)
    process = await asyncio.create_subprocess_exec(
        "node", "driver.js", cwd=NODE_CLIENTS, env=environment, **pipes
    )
    readings, numbers = {}, itertools.count()

    def read(user, api, *, stop=False, **body):
        reading = readings[number := next(numbers)] = Reading(ended=asyncio.Future())
        request = {"id": number, "api": api, "url": user.url, "token": user.token, "stop": stop, "body": body}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        return reading

    async def listen():
        async for line in process.stdout:
            outcome = json.loads(line)
            reading = readings[outcome.pop("id")]
            reading.has_text.set()
            vars(reading).update(outcome)
            if "final" in outcome:
                reading.ended.set_result(None)

    listening = asyncio.create_task(listen())
    try:
        yield read
    finally:
        listening.cancel()
        if process.returncode is None:
            process.kill()
        await process.wait()
