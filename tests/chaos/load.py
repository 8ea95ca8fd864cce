"""Clients that do what good front ends do: repeat a request under its key, and resume from their cursor."""

import asyncio
import itertools
import random
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import httpx

from tests.support.client import LAST_EVENTS, Client, Transcript
from tests.support.scripted_model import Break, Call, Refuse, Think

# A keep-alive comes every second, so a longer silence is a paused gateway.
PATIENCE = httpx.Timeout(4)
TURN_SECONDS = 150
ORGS = ("acme", "globex", None)


@dataclass
class Turn:
    user: Client
    question: str
    path: str
    body: dict
    key: str
    transcript: Transcript = field(default_factory=Transcript)


class Load:
    def __init__(self, cluster, model, seed, flaky_model):
        self.turns, self.violations, self.reconnects = [], [], 0
        self._cluster, self._model, self._seed, self._flaky = cluster, model, seed, flaky_model
        self._stopping, self._numbers = False, itertools.count()
        model.respond = self._respond

    @asynccontextmanager
    async def running(self, clients):
        """Leaving the block lets each client finish its turn."""
        self._stopping = False
        async with asyncio.TaskGroup() as group:
            for number in itertools.islice(self._numbers, clients):
                group.create_task(self._client(number))
            yield
            self._stopping = True

    def _respond(self, body):
        """Each reply has words of its own, so text that is doubled or left over from an attempt shows."""
        number, last = len(self._model.requests), body["messages"][-1]
        dice = random.Random(f"{self._seed} {number}")
        steps = [Think("hm")] * dice.randint(0, 1)
        for word in range(dice.randint(1, 25)):
            steps += [f"{number}.{word}话 ", dice.uniform(0, 0.06)]
        if self._flaky and dice.random() < 0.05:
            return dice.choice([[*steps, Break()], Refuse(503, "busy")])
        if dice.random() < (0.4 if last["role"] == "user" else 0.2):
            calls = [
                Call("write_note", {"path": f"{number}.md", "content": f"Written in call {number}."}),
                Call("search_notes", {"query": "written"}),
                Call("current_time"),
            ]
            steps += dice.sample(calls, dice.randint(1, 3))
        return steps

    async def _client(self, number):
        user = self._cluster.user(org=ORGS[number % len(ORGS)])
        dice, last = random.Random(f"{self._seed} client {number}"), None
        for count in itertools.count():
            if self._stopping:
                return
            turn = _next_turn(dice, user, f"<{number}-{count}>", last)
            try:
                async with asyncio.timeout(TURN_SECONDS):
                    await self._see_through(dice, turn)
            except (AssertionError, TimeoutError) as error:
                self.violations.append(f"{turn.key} after {turn.transcript.types[-3:]}: {error!r}")
                last = None
            else:
                self.turns.append(last := turn)

    async def _see_through(self, dice, turn):
        seen = turn.transcript
        abort_at = time.monotonic() + dice.uniform(0, 0.8) if dice.random() < 0.15 else None
        while not seen.events or seen.last["type"] not in LAST_EVENTS:
            user = turn.user.at(dice.choice(self._cluster.of("gateway")).url)
            abort_now = seen.events and abort_at and time.monotonic() > abort_at
            try:
                if abort_now:
                    path = f"/v1/turns/{seen.turn_id}/abort"
                    _usable(
                        await user.request("POST", path, json={"keep": dice.random() < 0.5}, timeout=PATIENCE)
                    )
                    abort_at = None
                await self._read(dice, user, turn, leave_at=abort_at)
            except (httpx.TransportError, _TryAgain):
                await asyncio.sleep(dice.uniform(0.05, 0.3))
            self.reconnects += not seen.events or seen.last["type"] not in LAST_EVENTS

    async def _read(self, dice, user, turn, leave_at):
        seen, headers = turn.transcript, {"Authorization": f"Bearer {user.token}"}
        if seen.events:
            request = {"method": "GET", "url": f"{user.url}/v1/turns/{seen.turn_id}/events"}
            headers["Last-Event-ID"] = seen.cursor
        else:
            request = {"method": "POST", "url": user.url + turn.path, "json": turn.body}
            headers["Idempotency-Key"] = turn.key
        async with user.http.stream(**request, headers=headers, timeout=PATIENCE) as response:
            if response.is_error:
                await response.aread()
            seen.attach(_usable(response))
            while (await seen.next())["type"] not in LAST_EVENTS:
                if dice.random() < 0.02 or (leave_at and time.monotonic() > leave_at):
                    return
            with suppress(httpx.TransportError):
                await seen.expect_nothing_more()


class _TryAgain(Exception):
    pass


def _usable(response):
    if response.status_code == 503:
        raise _TryAgain
    assert response.status_code == 200, (response.status_code, response.text)
    return response


def _next_turn(dice, user, tag, last):
    action = dice.choices(["new", "send", "edit", "regenerate"], [2, 6, 1, 1])[0] if last else "new"
    if action == "new":
        return Turn(user, tag, "/v1/turns", {"message": tag}, key=tag)
    if action == "send":
        return Turn(user, tag, "/v1/turns", {"message": tag, "chat_id": last.transcript.chat_id}, key=tag)
    path = f"/v1/messages/{last.transcript.question_id}/{action}"
    if action == "edit":
        return Turn(user, tag, path, {"message": tag}, key=tag)
    return Turn(user, last.question, path, {}, key=tag)
