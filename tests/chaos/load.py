"""Clients that do what good front ends do: repeat a request under its key, and resume from their cursor."""

import asyncio
import itertools
import random
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import httpx

from anabranch.testing.steps import Break, Call, Refuse, Think
from tests.chaos.append_only import MARK
from tests.chaos.payments import PAY
from tests.chaos.schedules import SCHEDULED
from tests.support.client import LAST_EVENTS, Client, Transcript

# A keep-alive comes every second, so a longer silence is a paused gateway.
PATIENCE = httpx.Timeout(4)
TURN_SECONDS = 150
ORGS = ("acme", "globex", None)
AGENTS = """
[agents.default]
tools = ["*", "remember", "search_chats"]
handoffs = ["billing"]
delegates = ["helper"]
[agents.helper]
delegates = ["helper"]
[agents.billing]
handoffs = ["default"]
"""
CLIENT_TOOL = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}


@dataclass
class Turn:
    user: Client
    question: str
    path: str
    body: dict
    key: str
    transcript: Transcript = field(default_factory=Transcript)
    # The turn that this one was queued behind.
    behind: "Turn | None" = None
    accepted: asyncio.Event = field(default_factory=asyncio.Event)
    abort_at: float | None = None
    abort_was_sent: bool = False
    # By a call's id: as it was shown, what the client decided, and whether a gateway has taken that.
    calls: dict = field(default_factory=dict)
    decisions: dict = field(default_factory=dict)
    settled: set = field(default_factory=set)


class Load:
    def __init__(self, cluster, model, seed, flaky_model, light):
        self.turns, self.violations, self.reconnects = [], [], 0
        self._cluster, self._model, self._seed, self._flaky = cluster, model, seed, flaky_model
        self._stopping, self._numbers = False, itertools.count()
        self._tls = httpx.create_ssl_context()
        self._brief_share = 0.95 if light else 0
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
        # The model keeps every request, and the tools are most of one.
        offered = [tool["function"]["name"] for tool in body.pop("tools", ())]
        # Nobody would approve a scheduled turn's calls either.
        if any(mark in body["messages"][1]["content"] for mark in (MARK, SCHEDULED)):
            return self._respond_to_append_only(number, dice, body["messages"])
        if last["role"] == "user" and dice.random() < self._brief_share:
            return [f"{number}.0话 ", dice.uniform(0, 1), f"{number}.1话 "]
        steps = [Think("hm")] * dice.randint(0, 1)
        for word in range(dice.randint(1, 25)):
            steps += [f"{number}.{word}话 ", dice.uniform(0, 0.06)]
        if self._flaky and dice.random() < 0.05:
            return dice.choice([[*steps, Break()], Refuse(503, "busy")])
        if dice.random() < (0.6 if last["role"] == "user" else 0.2):
            calls = [
                Call("write_note", {"path": f"{number}.md", "content": f"Written in call {number}."}),
                Call("search_notes", {"query": "written"}),
                Call("current_time"),
                Call("remember", {"fact": f"Learnt in call {number}."}),
                Call("search_chats", {"query": f"{number - 50}"}),
                Call(PAY, {"bill": f"{number}a"}),
                Call(PAY, {"bill": f"{number}b"}),
                Call(CLIENT_TOOL["name"]),
                *(Call(name) for name in offered if name.startswith("transfer_to_")),
            ]
            if "ask_helper" in offered:
                # No client has a number this high, so each task is a question of its own.
                calls += [Call("ask_helper", {"task": f"<{10_000 + each}-{number}>"}) for each in range(2)]
            steps += dice.sample(calls, dice.randint(1, 3))
        return steps

    def _respond_to_append_only(self, number, dice, messages):
        """A model that is asked to continue goes straight on, or first repeats some or all of its text."""
        begun = next((each for each in messages[-2:] if each["role"] == "assistant"), {})
        said = [] if begun.get("tool_calls") else begun.get("content", "").split()
        steps = [f"{word} " for word in said[dice.choice([0, -3, len(said)]) :]]
        for word in range(dice.randint(5, 40)):
            steps += [f"{number}.{word}话 ", dice.uniform(0, 0.1)]
        if self._flaky and dice.random() < 0.25:
            return [*steps, dice.choice([Break(), Refuse(503, "busy")])]
        return [*steps, Call("current_time")] if dice.random() < 0.2 else steps

    async def _client(self, number):
        # A pool of its own, since httpx looks at each of a pool's connections for every request.
        async with httpx.AsyncClient(verify=self._tls) as http:
            user = self._cluster.user(org=ORGS[number % len(ORGS)])
            await self._converse(number, Client(http, user.url, user.id, user.token))

    async def _converse(self, number, user):
        dice, last = random.Random(f"{self._seed} client {number}"), None
        tags = (f"<{number}-{count}>" for count in itertools.count())
        while not self._stopping:
            turns = [_next_turn(dice, user, next(tags), last)]
            for _ in range(dice.choices([0, 1, 2], [8, 1, 1])[0]):
                tag = next(tags)
                body = {"message": tag, "if_busy": "queue"}
                turns.append(Turn(user, tag, "/v1/turns", body, key=tag, behind=turns[-1]))
            if all(await asyncio.gather(*map(self._run, turns))):
                self.turns += turns
                # A turn that is aborted while it is held stores nothing.
                last = [turn for turn in turns if turn.transcript.answer_id][-1]
            else:
                last = None

    async def _run(self, turn):
        """Tells whether the turn came to its end."""
        try:
            async with asyncio.timeout(TURN_SECONDS):
                if turn.behind:
                    await turn.behind.accepted.wait()
                    turn.body["chat_id"] = turn.behind.transcript.chat_id
                await self._see_through(random.Random(f"{self._seed} {turn.key}"), turn)
        except (AssertionError, TimeoutError) as error:
            self.violations.append(f"{turn.key} after {turn.transcript.types[-3:]}: {error!r}")
            return False
        return True

    async def _see_through(self, dice, turn):
        seen = turn.transcript
        if dice.random() < 0.15:
            # A held turn has one event, so its client leaves at that one or not while it is held.
            turn.abort_at = time.monotonic() + (0 if turn.behind else dice.uniform(0, 0.8))
        while not seen.events or seen.last["type"] not in LAST_EVENTS:
            user = turn.user.at(dice.choice(self._cluster.of("gateway")).url)
            try:
                await _act(dice, user, turn)
                await self._read(dice, user, turn)
            except (httpx.TransportError, _TryAgain):
                await asyncio.sleep(dice.uniform(0.05, 0.3))
            self.reconnects += not seen.events or seen.last["type"] not in LAST_EVENTS

    async def _read(self, dice, user, turn):
        seen, headers = turn.transcript, {"Authorization": f"Bearer {user.token}"}
        if seen.events:
            request = {"method": "GET", "url": f"{user.url}/v1/turns/{seen.turn_id}/events"}
            headers["Last-Event-ID"] = seen.cursor
        else:
            body = turn.body | {"tools": [CLIENT_TOOL]}
            request = {"method": "POST", "url": user.url + turn.path, "json": body}
            headers["Idempotency-Key"] = turn.key
        async with user.http.stream(**request, headers=headers, timeout=PATIENCE) as response:
            if response.is_error:
                await response.aread()
            seen.attach(_usable(response))
            while (event := await seen.next())["type"] not in LAST_EVENTS:
                turn.accepted.set()
                if event["type"] == "turn_waiting":
                    _decide(dice, turn, event["calls"])
                if dice.random() < 0.02:
                    return
                await _act(dice, user, turn)
            with suppress(httpx.TransportError):
                await seen.expect_nothing_more()


def _decide(dice, turn, calls):
    """Decides once on each call, however often it is shown, or else to abort the turn that waits."""
    new = {call["id"]: call for call in calls if call["id"] not in turn.calls}
    turn.calls |= new
    if new and dice.random() < 0.1:
        turn.abort_at = time.monotonic()
        return
    for call_id, call in new.items():
        is_approval = call["needs"] == "approval"
        turn.decisions[call_id] = {"approve": dice.random() < 0.75} if is_approval else {"result": call_id}


async def _act(dice, user, turn):
    """Sends the abort that is due, and the decisions that no gateway is known to have taken."""

    def post(action, **body):
        path = f"/v1/turns/{turn.transcript.turn_id}/{action}"
        return user.request("POST", path, json=body, timeout=PATIENCE)

    if turn.transcript.events and turn.abort_at and time.monotonic() >= turn.abort_at:
        turn.abort_was_sent = True
        _usable(await post("abort", keep=dice.random() < 0.5))
        turn.abort_at = None
    if not turn.abort_was_sent:
        for call_id in sorted(turn.decisions.keys() - turn.settled):
            _usable(await post("resume", calls=[{"id": call_id, **turn.decisions[call_id]}]))
            turn.settled.add(call_id)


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
