"""A team's tests, which test_fixture.py runs. Those named `test_wrong_…` are meant to fail."""

import asyncio
import gc
import logging
import os
import signal
import threading
from pathlib import Path

import psutil
import pytest

from anabranch.testing import Call, Refuse
from anabranch_client import TurnFailed

ROOT = Path(__file__).parents[1]


def state_of_the_process():
    return {
        "folder": Path.cwd(),
        "variables": {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"},
        "log level": logging.getLogger().level,
        "loop policy": type(asyncio.get_event_loop_policy()),
        "signal handlers": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "collector": (gc.isenabled(), gc.get_threshold()),
        "priority": os.nice(0),
    }


AT_THE_START = state_of_the_process()


@pytest.fixture(autouse=True)
def rules(monkeypatch):
    """Imports the plugin's module before the stack starts, as an import at the top of a test would."""
    monkeypatch.syspath_prepend(ROOT)
    from store import rules

    monkeypatch.setattr(rules, "REFUNDED", [])
    return rules


def test_a_tool_runs_in_this_process_once_it_is_approved(anabranch, rules):
    anabranch.model.script(Call("refund", {"order": "A-17"}), "Done.")
    ada = anabranch.as_user("ada", org="acme", groups=["staff"])

    turn = ada.turns.run("Refund it. My password is hunter2.")
    assert anabranch.wait_for_webhook("turn.waiting", turn_id=turn.id)["org"] == "acme"
    assert rules.REFUNDED == []

    assert ada.turns.approve(turn).result.answer == "Done."
    assert rules.REFUNDED == [("acme", "ada", ("staff",), "A-17")]
    first, second = anabranch.model.requests
    assert first.system_prompt.startswith("You work for the store.") and "refund" in first.tools
    assert first.messages[-1]["content"] == "Refund it. My password is [password]."
    assert second.tool_results == ["A-17 is refunded."]


@pytest.mark.parametrize("time", [1, 2])
def test_each_test_starts_empty(anabranch, time):
    ada = anabranch.as_user("ada", org="acme")
    assert [
        *ada.chats.list(),
        *ada.notes.list(),
        *ada.notes.search("herons").items,
        *anabranch.model.requests,
    ] == []

    ada.notes.put("birds.md", "Herons stand still.")
    ada.notes.wait_for_index()
    anabranch.model.script(Call("search_notes", {"query": "herons"}), "They stand [source: birds.md].")

    assert [each.source.path for each in ada.turns.run("Herons?").result.citations] == ["birds.md"]
    assert "acme" in [each.id for each in anabranch.operator.orgs.list()]
    (ROOT / "children").write_text(" ".join(str(each.pid) for each in psutil.Process().children(True)))


@pytest.mark.parametrize(
    "anabranch_settings",
    [
        pytest.param({"tools": ["refnud"]}, id="tool"),
        pytest.param({"plugins": ["absent"]}, id="plugin"),
        pytest.param(
            {"openapi": {"pm": {"spec": "absent.json", "base_url": "http://PRODUCTION"}}}, id="file"
        ),
    ],
)
def test_wrong_settings(anabranch):
    """The stack does not start, and the tests after this one still get theirs."""


@pytest.mark.asyncio
async def test_async(anabranch):
    anabranch.model.script(["Hello, ", "Ada."])

    async with anabranch.async_client() as app:
        turn = await app.as_user("ada").turns.run("Hello")

    assert turn.result.answer == "Hello, Ada."


def test_a_reply_can_wait_for_the_test(anabranch):
    anabranch.model.script(["One", go_on := threading.Event(), " two"])

    with anabranch.as_user("ada").turns.stream("Count") as turn:
        for event in turn:
            if event.type == "answer_delta" and not go_on.is_set():
                assert turn.answer == "One"
                go_on.set()

    assert turn.answer == "One two"


@pytest.mark.parametrize("anabranch_settings", [{"system_prompt": "Changed."}])
def test_a_setting_can_be_changed_and_replies_computed(anabranch):
    anabranch.model.respond = lambda body: body["messages"][0]["content"]

    assert anabranch.as_user("ada").turns.run("Hello").result.answer.startswith("Changed.")


@pytest.mark.parametrize("anabranch_config", [None])
def test_without_a_file(anabranch):
    anabranch.model.script(Refuse(503, "Busy."), "Hello.")

    assert anabranch.as_user("ada").turns.run("Hello").result.answer == "Hello."
    assert "refund" not in anabranch.model.requests[0].tools


def test_wrong_too_few_replies(anabranch):
    anabranch.model.script(Call("current_time"))
    anabranch.as_user("ada").turns.run("Hello")


def test_wrong_too_few_replies_unnoticed(anabranch):
    with pytest.raises(TurnFailed):
        anabranch.as_user("ada").turns.run("Hello")


def test_wrong_too_many_replies(anabranch):
    anabranch.model.script("Hello.", "Never said.")
    anabranch.as_user("ada").turns.run("Hello")


def test_wrong_assertion(anabranch):
    anabranch.model.script("Never said.")
    raise AssertionError("the team's own message")


def test_wrong_webhook(anabranch):
    anabranch.wait_for_webhook("turn.failed")


def test_a_later_test_without_the_fixture_is_left_as_it_was():
    assert state_of_the_process() == AT_THE_START
