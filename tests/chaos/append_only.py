"""Clients that can only append text, and the check that each shows one answer: the stored one."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

import httpx
import httpx2
import openai

from tests.gateway.protocols.ai_sdk import CLIENT, Page, running_driver
from tests.gateway.protocols.helpers import BREAK
from tests.gateway.protocols.hook import Bubble, hook_stream, said
from tests.support.node import node_environment
from tests.support.waiting import eventually

PROTOCOLS = ("chat", "responses", "ai-sdk", "hook")
# A question with this in it is answered without tools that wait, and its reply often breaks off.
MARK = "append only"
TURN_SECONDS = 150

_TURNS = """
    SELECT t.id::text, question.content AS question, t.status, t.result ->> 'answer' AS answer,
        t.error ->> 'code' AS code, t.attempt, EXISTS (
            SELECT FROM chat_messages WHERE session_id = t.session_id AND metadata ? 'joined_at'
        ) AS joined
    FROM turns t JOIN chat_messages question ON question.id = t.question_id
    WHERE strpos(question.content, $1) > 0
"""


@dataclass
class Reading:
    protocol: str
    question: str
    text: str = ""
    # Whether the protocol reported success. Neither this nor `error` is set if the connection broke.
    succeeded: bool = False
    error: str | None = None
    began: float = field(default_factory=time.time)
    ended: float = 0


class AppendOnlyClients:
    """One client for each protocol: OpenAI's SDK for its two APIs, the AI SDK in Node, and a plain hook."""

    def __init__(self, cluster):
        self.readings = []
        self._cluster, self._numbers, self._stopping = cluster, itertools.count(), False

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as stack:
            self._drive = await stack.enter_async_context(running_driver(await node_environment(CLIENT)))
            self._sdk_http = await stack.enter_async_context(openai.DefaultAsyncHttpxClient())
            async with asyncio.TaskGroup() as group:
                for protocol in PROTOCOLS:
                    group.create_task(self._converse(protocol))
                yield
                self._stopping = True

    async def _converse(self, protocol):
        read = {"ai-sdk": self._with_ai_sdk, "hook": self._with_hook}.get(protocol, self._with_openai)
        for gateway in itertools.cycle(self._cluster.of("gateway")):
            if self._stopping:
                return
            reading = Reading(protocol, f"{MARK} <{next(self._numbers)}-99999999>")
            async with asyncio.timeout(TURN_SECONDS):
                await read(self._cluster.user().at(gateway.url), reading)
            reading.ended = time.time()
            self.readings.append(reading)
            if not reading.succeeded:
                await asyncio.sleep(0.2)

    async def _with_openai(self, user, reading):
        options = {"api_key": user.token, "max_retries": 0, "http_client": self._sdk_http}
        sdk = openai.AsyncOpenAI(base_url=f"{user.url}/v1", **options)
        if reading.protocol == "chat":
            question = {"role": "user", "content": reading.question}
            opening = sdk.chat.completions.stream(model="scripted", messages=[question])
        else:
            opening = sdk.responses.stream(model="scripted", input=reading.question)
        try:
            async with opening as stream:
                async for event in stream:
                    if event.type in ("content.delta", "response.output_text.delta"):
                        reading.text += event.delta
                    elif event.type == "response.failed":
                        reading.error = event.response.error.code
                    reading.succeeded |= event.type in ("content.done", "response.completed")
        except (openai.APIConnectionError, openai.APIStatusError, httpx2.TransportError):
            pass
        except openai.APIError as error:
            reading.error = error.code

    async def _with_ai_sdk(self, user, reading):
        page = await Page(self._drive).do(
            "open", version=7, url=user.url, token=user.token, id="c", messages=[]
        )
        await page.begin("sendMessage", text=reading.question)

        async def has_ended():
            return (await page.do("look")).messages and page.status in ("ready", "error")

        await eventually(has_ended, TURN_SECONDS)
        if len(page.messages) > 1:
            reading.text, reading.succeeded = page.texts[1], page.finish_reason == "stop" and not page.errors
            reading.error = (page.metadata.get("error") or {}).get("code")

    async def _with_hook(self, user, reading):
        bubble = Bubble()
        # The hook's helper asserts that the request was accepted, which it is not while Postgres is away.
        with suppress(httpx.TransportError, AssertionError):
            async with hook_stream(user, said("user", reading.question, "m1"), bubble=bubble):
                await bubble.read()
        reading.text, reading.succeeded = bubble.text, bubble.metadata.get("status") == "done"
        reading.error = (bubble.metadata.get("error") or {}).get("code")


async def stored_turns(sql):
    """Returns these clients' turns, by question."""
    return {row["question"]: row for row in await sql.fetch(_TURNS, MARK)}


def find_append_only_violations(readings, stored, redis_faults, fair_failures):
    """Returns the violations, and how many cases of each kind were checked."""
    found, checked = [], Counter()
    for reading in readings:
        row = stored.get(reading.question)
        if reading.error == "answer_restarted" or (reading.succeeded and BREAK in reading.text):
            checked["answers begun again after a Redis fault"] += 1
            # Only the loss of the replay log excuses it.
            if not any(each.meets(reading.began, reading.ended) for each in redis_faults):
                found.append(f"{row['id']}: the answer began again for {reading.protocol}")
        elif reading.succeeded:
            checked[f"{reading.protocol} answers"] += 1
            checked["answers continued"] += row["joined"]
            checked["answers continued by another worker"] += row["joined"] and row["attempt"] > 1
            words = reading.text.split()
            if (row["status"], row["answer"]) != ("done", reading.text) or len(set(words)) < len(words):
                found.append(
                    f"{row['id']}: {reading.protocol} has {reading.text!r}; stored: {row['answer']!r}"
                )
        elif reading.error and row and row["status"] != "aborted" and row["code"] not in fair_failures:
            found.append(f"{row['id']}: {reading.protocol} ended with {reading.error}")
    return found, checked
