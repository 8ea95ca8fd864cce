"""Compaction, through real turns."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_worker.agent.transcript import shorten
from agent_worker.tools.tool import ToolResult
from anabranch.testing.steps import Call, Refuse, Think
from shared.text import estimate_tokens
from tests.support.stack import sent
from tests.support.tools import Probe

BUDGET = 600


def is_summary(body):
    return body["messages"][0]["content"].startswith("Summarise")


def history_tokens(body):
    return sum(
        estimate_tokens(each["content"] or "")
        + sum(estimate_tokens(call["function"]["arguments"]) for call in each.get("tool_calls", ()))
        for each in body["messages"][1:]
    )


def summarise_by_tags(body):
    """A summary that lists every #tag that it was shown, so that a test can see what it covers."""
    if is_summary(body):
        return " ".join(
            dict.fromkeys(word for word in body["messages"][1]["content"].split() if word[0] == "#")
        )
    return "filler " * 40


@pytest.fixture
async def small(new_stack, model):
    model.respond = summarise_by_tags
    return await new_stack(memory_tokens=BUDGET, user_turns_per_minute=1000)


async def chat_of(user, tags, chat_id=None, **body):
    turns = []
    for tag in tags:
        turns.append(await user.ask(f"#{tag} " + "words " * 20, chat_id=chat_id, **body))
        chat_id = turns[-1].chat_id
    return turns


async def test_200_turns_with_tools_stay_within_the_budget(small, model):
    dice = random.Random(4)
    small.offer(Probe("short").tool, Probe("long", outcome=ToolResult("长 text " * 900)).tool)

    def respond(body):
        if is_summary(body):
            return "summary " * dice.choice([5, 500])
        if body["messages"][-1]["role"] == "user" and dice.random() < 0.3:
            return [Call(name) for name in dice.choices(["short", "short", "long"], k=dice.randint(1, 3))]
        return "answer " * dice.randint(1, 60)

    model.respond = respond
    user = small.user()
    turns = await chat_of(user, range(200))

    assert {turn.last["type"] for turn in turns} == {"turn_done"}
    assert BUDGET / 2 < max(history_tokens(each.body) for each in model.requests) <= BUDGET
    assert all(
        0 < turn.result["memory"]["used"] <= turn.result["memory"]["budget"] == BUDGET for turn in turns
    )
    reports = [report for turn in turns for report in turn.of("memory_compacted")]
    assert 20 < len(reports) < 100
    assert all(each["messages"] > 0 and each["tokens_before"] > BUDGET for each in reports)
    stored = await user.messages(turns[0].chat_id)
    assert sum(each["role"] == "user" for each in stored) == 200
    kept = [each["metadata"]["compaction"] for each in stored if "compaction" in each["metadata"]]
    announced = [turn.of("memory_compacted")[-1] for turn in turns if turn.of("memory_compacted")]
    assert [each | {"type": "memory_compacted"} for each in kept] == announced
    assert {each["content"] for each in stored if "长" in each["content"]} == {"长 text " * 900}
    assert (await user.get(f"/v1/chats/{turns[0].chat_id}"))["memory"] == turns[-1].result["memory"]


async def test_a_summary_covers_the_old_turns_and_is_reused(small, model):
    turns = await chat_of(small.user(), "abcdefgh")
    (compacted,) = [turn for turn in turns if turn.of("memory_compacted")]
    assert compacted is not turns[-1]
    assert not is_summary(model.requests[-2].body)
    report = compacted.of("memory_compacted")[0]
    assert report["tokens_after"] < report["tokens_before"]

    summary, _, *recent = sent(model.requests[-1])
    assert "#a" in summary[1] and "words" not in summary[1]
    assert [word for _, text in [summary, *recent] for word in text.split() if word[0] == "#"] == [
        f"#{tag}" for tag in "abcdefgh"
    ]


async def test_an_edit_above_a_summary_sends_nothing_of_the_other_branch(small, model):
    user = small.user()
    turns = await chat_of(user, "abcdefgh")
    model.requests.clear()
    await user.edit(turns[1].question_id, "#B")
    await chat_of(user, "CDEFGH", turns[0].chat_id)
    assert any(is_summary(each.body) for each in model.requests)
    assert not any(f"#{tag}" in json.dumps(each.body) for each in model.requests for tag in "bcdefgh")

    model.requests.clear()
    await user.post(f"/v1/messages/{turns[-1].answer_id}/activate")
    await user.regenerate(turns[-1].answer_id)
    (request,) = model.requests
    assert "#b" in sent(request)[0][1] and "#B" not in json.dumps(request.body)


async def test_a_summary_leaves_out_what_was_rolled_back(small, model):
    user = small.user()
    (first,) = await chat_of(user, "a")
    model.script(Refuse(400, "no"))
    await chat_of(user, "XbcdefghI", first.chat_id)
    assert "#a #b" in sent(model.requests[-1])[0][1]
    assert not any("#X" in json.dumps(each.body) for each in model.requests[2:])


async def test_if_the_summary_fails_the_turn_runs_on_a_trimmed_history(small, model):
    model.respond = lambda body: Refuse(500, "no") if is_summary(body) else "filler " * 40
    turns = await chat_of(small.user(), "abcdefgh")
    assert {turn.last["type"] for turn in turns} == {"turn_done"}
    assert not any(turn.of("memory_compacted") for turn in turns)
    last = model.requests[-1].body
    assert history_tokens(last) <= BUDGET and "#g" in json.dumps(last) and "#a" not in json.dumps(last)
    # Seven exchanges came before the last question, and the reader is told how many the model lacked.
    left_out = 14 - (len(last["messages"]) - 2)
    assert turns[-1].of("history_truncated") == [{"type": "history_truncated", "messages": left_out}]
    assert [turn.result["messages_left_out"] for turn in (turns[0], turns[-1])] == [0, left_out]


async def test_context_too_long_compacts_and_retries_once(user, model):
    model.respond = summarise_by_tags
    turns = await chat_of(user, "abcdefgh")
    too_long = Refuse(
        400, "This model's maximum context length is 500 tokens", code="context_length_exceeded"
    )
    model.script(too_long)
    (turn,) = await chat_of(user, "i", turns[0].chat_id)
    assert (turn.last["type"], len(turn.of("memory_compacted"))) == ("turn_done", 1)
    assert history_tokens(model.requests[-1].body) <= history_tokens(model.requests[8].body) / 2
    await chat_of(user, "j", turn.chat_id)
    assert "#a #b" in sent(model.requests[-1])[0][1]

    model.requests.clear()
    model.respond = lambda body: too_long
    assert (await user.ask("huge")).last["code"] == "context_too_long"
    assert len(model.requests) == 2


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8"), max_size=300), st.integers(2, 100))
def test_shortened_text_fits_and_is_a_prefix(text, tokens):
    short = shorten(text, tokens)
    assert estimate_tokens(short) <= tokens
    assert short == text or text.startswith(short.removesuffix(" [cut]"))


@pytest.mark.parametrize("question", ["short", "long " * 150_000], ids=len)
async def test_a_turn_that_is_refused_as_too_long_costs_the_chat_no_memory(user, model, question):
    model.respond = summarise_by_tags
    chat_id = (await chat_of(user, "abc"))[0].chat_id
    before = sent(model.requests[-1])
    too_long = Refuse(400, "This model's maximum context length is 128000 tokens")
    model.respond = lambda body: "a poor summary" if is_summary(body) else too_long
    assert (await user.ask(question, chat_id=chat_id)).last["code"] == "context_too_long"

    model.respond = summarise_by_tags
    await user.ask("and now?", chat_id=chat_id)
    assert sent(model.requests[-1])[: len(before)] == before


async def test_many_large_failures_do_not_hide_the_history(new_stack, model):
    user = (await new_stack(models={"small": {"base_url": model.url, "context_window": 1000}})).user()
    first = await user.ask("remember me")
    model.script(*[Refuse(400, "no")] * 66)
    for _ in range(66):
        await user.ask("x" * 500, chat_id=first.chat_id)
    await user.ask("well?", chat_id=first.chat_id, model="small")
    assert sent(model.requests[-1])[0] == ("user", "remember me")


@pytest.mark.parametrize(("rule", "counted"), [("always", True), ("never", False)])
async def test_reasoning_takes_room_only_where_it_is_sent_back(new_stack, model, rule, counted):
    user = (await new_stack(models={"thinker": {"base_url": model.url, "send_reasoning": rule}})).user()
    model.script([Think("hm " * 1000), "so"])
    first = await user.ask("one", model="thinker")
    second = await user.ask("two", model="thinker", chat_id=first.chat_id)
    assert (second.result["memory"]["used"] > 700) == counted
