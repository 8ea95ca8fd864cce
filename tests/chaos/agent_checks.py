"""What must be true of approvals, client tools, handoffs and queued sends once the faults are over."""

import re
from collections import Counter

from tests.chaos.append_only import PROTOCOLS

_HANDOFF = re.compile(r"The conversation is now with the agent (\w+)")

_TURNS = """
    SELECT t.id::text, t.answer_id, question.parent_id AS asked_below
    FROM turns t JOIN chat_messages question ON question.id = t.question_id
"""
_MESSAGES = """
    SELECT t.id::text AS turn_id, t.spec ->> 'agent' AS first_agent,
        m.role, m.agent, m.content, m.tool_call_id
    FROM turns t JOIN chat_messages m ON m.session_id = t.session_id ORDER BY m.id
"""


async def find_agent_violations(turns, paid, sql):
    """Gives the violations, and how many cases of each kind were checked."""
    messages, checked = await sql.fetch(_MESSAGES), Counter()
    started = {row["id"]: row for row in await sql.fetch(_TURNS)}
    results = {(each["turn_id"], each["tool_call_id"]): each["content"] for each in messages}
    found = [
        *_payments(turns, paid, results, checked),
        *_client_results(turns, results, checked),
        *_handoffs(messages, checked),
        *_queued_sends(turns, started, checked),
    ]
    checked["memories"] = await sql.fetchval("SELECT count(*) FROM memories")
    return found, checked


def left_unchecked(checked, *, is_planned):
    kinds = ("payments made", "denials", "client results", "handoffs", "queued sends", "memories")
    # In a planned run no model fails and each worker finishes its turns, so no answer breaks off.
    kinds += () if is_planned else ("answers continued",)
    kinds += ("sub-agents", "approvals of sub-agents")
    kinds += tuple(f"{protocol} answers" for protocol in PROTOCOLS)
    return [f"the run had no {kind} to check" for kind in kinds if not checked[kind]]


def _payments(turns, paid, results, checked):
    approved = set()
    for turn, call, decision in _calls(turns, "approval"):
        child, _, call_id = call["id"].rpartition(":")
        bill, told = call["arguments"]["bill"], results[child or turn.transcript.turn_id, call_id]
        checked["approvals of sub-agents"] += bool(child)
        if decision.get("approve"):
            approved.add(bill)
        else:
            checked["denials" if decision else "aborts while waiting"] += 1
        checked["payments cut off"] += "outcome is unknown" in told
        if ("not run" in told and paid[bill]) or (told.startswith("Paid") and not paid[bill]):
            yield f"the call for bill {bill} ran {paid[bill]} times, but its result is {told!r}"
    checked["payments made"] = len(paid)
    yield from (f"the call for bill {bill} ran {times} times" for bill, times in paid.items() if times > 1)
    yield from (f"the call for bill {bill} ran unapproved" for bill in paid.keys() - approved)


def _client_results(turns, results, checked):
    for turn, call, decision in _calls(turns, "result"):
        if call["id"] in turn.settled:
            checked["client results"] += 1
            if (stored := results[turn.transcript.turn_id, call["id"]]) != decision["result"]:
                yield f"the client's result {decision['result']!r} was stored as {stored!r}"


def _calls(turns, needs):
    for turn in turns:
        for call_id, call in turn.calls.items():
            if call["needs"] == needs:
                yield turn, call, turn.decisions.get(call_id, {})


def _handoffs(messages, checked):
    """Each round must be spoken by the agent that the last stored handoff names."""
    agent_of = {}
    for message in messages:
        turn_id = message["turn_id"]
        agent = agent_of.setdefault(turn_id, message["first_agent"])
        if message["role"] == "tool" and (handoff := _HANDOFF.match(message["content"])):
            checked["handoffs"] += 1
            agent_of[turn_id] = handoff[1]
        elif message["role"] == "assistant" and message["content"] and message["agent"] != agent:
            yield f"{turn_id}: {message['agent']} spoke while the turn was with {agent}"


def _queued_sends(turns, started, checked):
    """A question can stand below an answer only if that answer's turn had ended before it started."""
    for turn in (turn for turn in turns if turn.behind):
        if not (row := started.get(turn.transcript.turn_id)):
            checked["aborts while held"] += 1
            if not turn.abort_was_sent:
                yield f"the queued send {turn.key} never started"
            continue
        checked["queued sends"] += 1
        before = turn.behind
        while before.transcript.turn_id not in started:
            before = before.behind
        if row["asked_below"] != started[before.transcript.turn_id]["answer_id"]:
            yield f"the queued send {turn.key} did not run right after {before.key}"
