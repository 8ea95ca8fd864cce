"""Importing a newer export of a chat adds the messages that the chat lacks, and changes no others."""

import asyncio
import copy
import io
import json
from zipfile import ZipFile

import pytest

from anabranch.testing.steps import Call
from tests.agent_worker.agents.helpers import decide
from tests.agent_worker.portability.helpers import (
    chats_by_title,
    claude_message,
    exported,
    gpt_chat,
    gpt_node,
    imported,
    reasons,
)
from tests.gateway.notes.helpers import put
from tests.support.attachments import attach, text_in
from tests.support.stack import sent
from tests.support.tree_rules import broken_tree_rules

pytestmark = pytest.mark.slow


def gpt_line(name, *texts):
    """A chat of ChatGPT's without branches."""
    roles = ("user", "assistant")
    nodes = {str(n): gpt_node(str(n - 1), roles[n % 2], text, 1.7e9 + n) for n, text in enumerate(texts)}
    return gpt_chat(name, nodes, update_time=1.7e9 + len(texts))


async def texts_by_title(user):
    return {title: await user.texts(chat["id"]) for title, chat in (await chats_by_title(user)).items()}


async def tree_size(user, chat):
    return len((await user.get(f"/v1/chats/{chat['id']}/tree", deleted=True))["items"]) - 1


async def test_a_newer_export_of_chatgpt_or_claude_adds_its_new_messages(stack, user, model):
    plan = [{"file_name": "plan.txt", "extracted_content": "Leave at nine."}]
    map_ = [{"file_name": "map.txt", "extracted_content": "Platform two."}]
    train = [
        claude_message("1", "human", "When?", 1, attachments=plan),
        claude_message("2", "assistant", "Nine.", 2),
        claude_message("3", "human", "Where?", 3, attachments=map_),
        claude_message("4", "assistant", "Two.", 4),
    ]
    timeless = [{"sender": ("human", "assistant")[n % 2], "text": text} for n, text in enumerate("abcd")]

    def claudes(length):
        return [
            {"uuid": "1", "name": "Train", "chat_messages": train[:length]},
            {"uuid": "2", "name": "Timeless", "chat_messages": timeless[:length]},
        ]

    regenerated = gpt_line("Regenerated", "Q", "Same")
    regenerated["mapping"]["again"] = gpt_node("0", "assistant", "Same", 1.7e9 + 9)
    older = [gpt_line("Longer", "Q", "A"), gpt_line("Regenerated", "Q", "Same"), *claudes(2)]
    older.append(gpt_line("Reworded", "Q", "A [1]"))
    newer = [gpt_line("Longer", "Q", "A", "Q2", "A2"), regenerated, *claudes(4)]
    newer.append(gpt_line("Reworded", "Q", "A (source)", "Q2"))
    newer += [gpt_line("Twice", "Q", "A"), gpt_line("Twice", "Q", "A", "Q2")]
    await imported(user, older)

    job = await imported(user, newer)

    assert (job["counts"], job["skipped"]) == ({"chats": 1, "messages": 11, "notes": 0, "attachments": 1}, [])
    assert await texts_by_title(user) == {
        "Longer": ["Q", "A", "Q2", "A2"],
        "Regenerated": ["Q", "Same"],
        "Reworded": ["Q", "A [1]", "Q2"],
        "Train": ["When?", "Nine.", "Where?", "Two."],
        "Timeless": ["a", "b", "c", "d"],
        "Twice": ["Q", "A", "Q2"],
    }
    chats = await chats_by_title(user)
    assert chats["Longer"]["updated_at"] == "2023-11-14T22:13:24Z"
    assert (await user.messages(chats["Regenerated"]["id"]))[1]["version"] == {"index": 2, "count": 2}

    again = await imported(user, [*older, *newer])
    assert again["skipped_counts"] == {"It is here already.": 12} and not any(again["counts"].values())
    assert await chats_by_title(user) == chats
    await user.ask("Sure?", chat_id=chats["Train"]["id"])
    assert "Platform two." in text_in(model.requests[-1])
    assert await broken_tree_rules(stack.sql) == []


async def test_a_newer_export_leaves_what_the_user_did_here(stack, user, model):
    titles = ["Continued", "Pruned", "Binned", "Busy"]
    await imported(user, [gpt_line(title, "Q", "A") for title in titles])
    chats = await chats_by_title(user)
    ids = {title: chat["id"] for title, chat in chats.items()}
    await user.ask("Mine", chat_id=ids["Continued"])
    await user.call("PATCH", f"/v1/chats/{ids['Continued']}", json={"title": "Renamed"})
    _, pruned = await user.messages(ids["Pruned"])
    await user.delete(f"/v1/messages/{pruned['id']}")
    await user.delete(f"/v1/chats/{ids['Binned']}")
    newer = [gpt_line(title, "Q", "A", "Q2", "A2") for title in titles]
    model.script(["Wait", go_on := asyncio.Event()])
    async with user.start("Live", chat_id=ids["Busy"]) as live:
        job = await imported(user, newer)
        go_on.set()
        await live.finish()

    why = reasons(job)
    assert why.keys() == {"Binned", "Busy"} and "bin" in why["Binned"] and "being answered" in why["Busy"]
    assert await texts_by_title(user) == {
        "Renamed": ["Q", "A", "Mine", "echo: Mine"],
        "Pruned": ["Q"],
        "Busy": ["Q", "A", "Live", "Wait"],
    }
    assert await tree_size(user, chats["Continued"]) == 6
    await user.post(f"/v1/messages/{pruned['id']}/restore")
    assert await user.texts(ids["Pruned"]) == ["Q", "A", "Q2", "A2"]
    assert await broken_tree_rules(stack.sql) == []


async def test_a_newer_export_of_ours_adds_its_new_messages(stack, model):
    there, here = stack.user(), stack.user()
    first = await there.ask("First", attachments=[await attach(there, "a.txt", b"Old file.")])
    model.script(Call("pick"), "Picked.")
    tools = [{"name": "pick", "description": "Picks.", "parameters": {"type": "object"}}]
    async with there.start("Second", chat_id=first.chat_id, tools=tools) as second:
        [call] = (await second.until("turn_waiting"))["calls"]
        older = await exported(there)
        await decide(there, second.turn_id, {"id": call["id"], "result": "Blue"})
        await second.finish()
    third = await there.ask(
        "Third", chat_id=first.chat_id, attachments=[await attach(there, "b.txt", b"New.")]
    )
    await there.call("PUT", f"/v1/messages/{third.answer_id}/feedback", json={"rating": "up"})
    newer = await exported(there)
    await imported(here, older)

    job = await imported(here, newer)

    assert (job["counts"], job["skipped"]) == ({"chats": 0, "messages": 5, "notes": 0, "attachments": 1}, [])
    assert await texts_by_title(here) == await texts_by_title(there)
    [chat] = (await chats_by_title(here)).values()
    assert (await here.messages(chat["id"]))[-1]["feedback"]["rating"] == "up"
    await here.ask("Fourth", chat_id=chat["id"])
    assert ("tool", "Blue") in sent(model.requests[-1])

    # The older file adds nothing where the chat began, although its last answer was cut short.
    assert (await imported(there, older))["skipped_counts"] == {"It is here already.": 1}
    assert await broken_tree_rules(stack.sql) == []


async def test_a_chat_that_went_on_elsewhere_comes_back_without_a_purged_note(user, model):
    await put(user, "secret.md", "zanzibar")
    model.script(Call("read_note", {"path": "secret.md"}), "Read.")
    chat_id = (await user.ask("Read it")).chat_id
    archive = ZipFile(io.BytesIO(await exported(user)))
    chat = json.loads(archive.read(f"chats/{chat_id}.json"))
    question = copy.deepcopy(chat["messages"][1])
    question |= {"id": "new", "session_id": "new", "parent_id": chat["messages"][-1]["id"], "content": "More"}
    chat["messages"].append(question)
    await user.delete("/v1/notes/secret.md", purge=True)

    job = await imported(user, chat | {"id": "copy", "origin": chat_id})

    assert job["counts"]["messages"] == 1 and (await user.texts(chat_id))[-1] == "More"
    assert "zanzibar" not in json.dumps(await user.get(f"/v1/chats/{chat_id}/tree", deleted=True))
