"""The tree against a small model of it, step by step; and the same operations racing."""

import asyncio
import random
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agent_worker.purge import purge_bin
from anabranch.testing.steps import Call, Refuse
from tests.support.stack import sent
from tests.support.tree_rules import broken_tree_rules
from tests.support.waiting import eventually


@dataclass(eq=False)
class Session:
    id: str
    role: str
    text: str
    parent: "Session | None"
    remembered: bool = True
    children: list = field(default_factory=list)
    active: "Session | None" = None
    hidden_by: "Session | None" = None

    def add(self, *fields):
        self.active = Session(*fields, parent=self)
        self.children.append(self.active)
        return self.active

    def and_below(self):
        return [self, *(each for child in self.children for each in child.and_below())]

    def activate(self):
        if self.parent:
            self.parent.active = self
            self.parent.activate()

    def versions(self):
        return [each for each in self.parent.children if not each.hidden_by]

    def in_memory(self):
        return self.remembered and not (self.role == "user" and self.active and not self.active.remembered)

    def fill_vacancy(self, role):
        left = [child for child in self.children if not child.hidden_by]
        self.active = self.active or max(reversed(left), key=lambda child: child.role == role, default=None)


ENDINGS = st.sampled_from(["done", "done", "tools", "abort", "keep", "fail"])
PICKS = st.integers(0, 1000)


class Tree(RuleBasedStateMachine):
    def __init__(self, run, stack, model):
        super().__init__()
        self.run, self.stack, self.model = run, stack, model
        self.user = stack.user()
        self.chat_id = run(self.user.post("/v1/chats"))["id"]
        self.root = Session("root", "system", "", None)
        self.steps = 0

    def path(self):
        sessions = [self.root]
        while sessions[-1].active:
            sessions.append(sessions[-1].active)
        return sessions

    def sessions(self, hidden=False):
        return [each for each in self.root.and_below()[1:] if bool(each.hidden_by) == hidden]

    def pick(self, number, among):
        return among[number % len(among)]

    def answer(self, path, body, below, ending):
        """Run a turn below that session; with a `message` in the body, as a new question."""
        self.steps += 1
        text = f"a{self.steps}"
        self.model.clear()
        if ending == "tools":
            self.model.script(Call("current_time"))
        self.model.script(
            {"done": text, "tools": text, "fail": Refuse(400, "no")}.get(ending, [text, asyncio.Event()])
        )
        turn = self.run(self.turn(path, body, text, ending))

        below.activate()
        question = below.add(turn.question_id, "user", body["message"]) if "message" in body else below
        question.active = None
        remembered = [each.text for each in self.path()[1:] if each.in_memory()]
        # The request joins neighbours of one role, so the texts are compared word by word.
        given = [
            word
            for role, said in sent(self.model.requests[0])
            if role != "tool"
            for word in (said or "").split()
        ]
        assert (given, self.model.refused) == (remembered, [])
        answer = question.add(turn.answer_id, "assistant", "" if ending == "fail" else text)
        answer.remembered = ending in ("done", "tools", "keep")

    async def turn(self, path, body, text, ending):
        async with self.user.open("POST", path, json=body) as turn:
            if ending in ("abort", "keep"):
                await turn.until_answer(text)
                await self.user.abort(turn.turn_id, keep=ending == "keep")
            return await turn.finish()

    @initialize()
    def begin(self):
        self.send("done")

    @rule(ending=ENDINGS)
    def send(self, ending):
        self.answer(
            "/v1/turns", {"message": f"q{self.steps}", "chat_id": self.chat_id}, self.path()[-1], ending
        )

    @precondition(lambda self: self.sessions())
    @rule(number=PICKS, ending=ENDINGS)
    def edit(self, number, ending):
        question = self.pick(number, [each for each in self.sessions() if each.role == "user"])
        self.answer(
            f"/v1/messages/{question.id}/edit", {"message": f"q{self.steps}"}, question.parent, ending
        )

    @precondition(lambda self: self.sessions())
    @rule(number=PICKS, ending=ENDINGS)
    def regenerate(self, number, ending):
        session = self.pick(number, self.sessions())
        question = session if session.role == "user" else session.parent
        self.answer(f"/v1/messages/{session.id}/regenerate", {}, question, ending)

    @precondition(lambda self: self.sessions())
    @rule(number=PICKS)
    def activate(self, number):
        session = self.pick(number, self.sessions())
        self.run(self.user.post(f"/v1/messages/{session.id}/activate"))
        session.activate()

    @precondition(lambda self: self.sessions())
    @rule(number=PICKS)
    def delete(self, number):
        session = self.pick(number, self.sessions()[::-1])
        self.run(self.user.delete(f"/v1/messages/{session.id}"))
        for each in session.and_below():
            each.hidden_by = each.hidden_by or session
        if session.parent.active is session:
            session.parent.active = None
            session.parent.fill_vacancy(session.role)

    @precondition(lambda self: self.sessions(hidden=True))
    @rule(number=PICKS)
    def restore(self, number):
        session = self.pick(number, self.sessions(hidden=True))
        response = self.run(self.user.request("POST", f"/v1/messages/{session.id}/restore"))
        assert response.status_code == (409 if session.parent.hidden_by else 200)
        if not session.parent.hidden_by:
            for each in session.and_below():
                each.hidden_by = None if each.hidden_by is session else each.hidden_by
            session.parent.active = session.parent.active or session

    @precondition(lambda self: self.sessions(hidden=True))
    @rule()
    def purge(self):
        self.run(purge_bin(self.stack.workers[0].app.state.context.backends.db, bin_days=0, batch=2))
        for session in self.root.and_below():
            session.children = [child for child in session.children if not child.hidden_by]

    @invariant()
    def agrees(self):
        def last_of_each_session(messages):
            return list({each["session_id"]: each for each in messages}.values())

        path = last_of_each_session(self.run(self.user.messages(self.chat_id)))
        assert [(each["id"], each["content"], each["in_memory"], each["version"]) for each in path] == [
            (
                each.id,
                each.text,
                each.in_memory(),
                {"index": each.versions().index(each) + 1, "count": len(each.versions())},
            )
            for each in self.path()[1:]
        ]
        tree = last_of_each_session(
            self.run(self.user.get(f"/v1/chats/{self.chat_id}/tree", deleted=True))["items"]
        )
        assert {each["id"]: (each["is_active"], bool(each["deleted_at"])) for each in tree[1:]} == {
            each.id: (each.parent.active is each, bool(each.hidden_by)) for each in self.root.and_below()[1:]
        }


async def test_the_tree_agrees_with_its_model_after_every_step(stack, model):
    loop = asyncio.get_running_loop()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)

    budget = settings(
        max_examples=6,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    await asyncio.to_thread(run_state_machine_as_test, lambda: Tree(run, stack, model), settings=budget)
    assert await broken_tree_rules(stack.sql) == []


# If the purge had a shorter `bin_days` than the gateway, what it has half erased could be restored.
AGE_THE_BIN = """
    SELECT FROM chats FOR NO KEY UPDATE;
    UPDATE chat_messages SET deleted_at = deleted_at - interval '1 year' WHERE deleted_at IS NOT NULL
"""


@pytest.mark.parametrize("seed", [1, 2])
async def test_racing_operations_keep_the_tree_whole(new_stack, model, seed):
    stack = await new_stack(gateways=2, user_turns_per_minute=10_000)
    user = stack.user()
    chat_id = (await user.ask("begin")).chat_id
    statuses = []

    async def act(user, dice):
        tree = await user.request("GET", f"/v1/chats/{chat_id}/tree", params={"deleted": True})
        message = dice.choice(tree.json()["items"]) if tree.is_success else {"id": chat_id, "turn_id": None}
        at, turn = (
            f"/v1/messages/{message['id']}",
            {"stream": False, "if_busy": dice.choice(["reject", "interrupt"])},
        )
        method, path, body = dice.choice(
            [
                ("POST", "/v1/turns", {"message": "q", "chat_id": chat_id, **turn}),
                ("POST", f"{at}/edit", {"message": "e", **turn}),
                ("POST", f"{at}/regenerate", turn),
                *[("POST", f"{at}/activate", None), ("DELETE", at, None), ("POST", f"{at}/restore", None)]
                * 3,
                ("DELETE", f"/v1/chats/{chat_id}", None),
            ]
            if tree.is_success
            else [("POST", f"/v1/chats/{chat_id}/restore", None)]
        )
        response = await user.request(method, path, json=body)
        statuses.extend([tree.status_code, response.status_code])
        if response.status_code == 202:
            await user.request(
                "POST", f"/v1/turns/{response.json()['id']}/abort", json={"keep": dice.random() < 0.5}
            )
        if dice.random() < 0.05:
            await stack.sql.execute(AGE_THE_BIN)
            await purge_bin(stack.workers[0].app.state.context.backends.db, stack.settings.bin_days, batch=2)

    async def race(number):
        dice = random.Random(seed * 100 + number)
        for _ in range(25):
            await act(user.at(stack.gateways[number % 2].url), dice)
            assert await broken_tree_rules(stack.sql) == []

    await asyncio.gather(*map(race, range(6)))
    assert {200, 202, 204, 409} <= set(statuses) <= {200, 202, 204, 404, 409, 422}
    await eventually(
        lambda: stack.sql.fetchval("SELECT bool_and(ended_at IS NOT NULL) IS NOT false FROM turns")
    )
    assert (
        await stack.sql.fetchval("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()")
        == 0
    )
