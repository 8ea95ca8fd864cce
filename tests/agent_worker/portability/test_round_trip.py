"""What is exported comes back the same, in an empty deployment."""

import asyncio
import io
import json
import os
import random
from zipfile import ZipFile

import pytest

from agent_worker.portability import layout
from anabranch.testing.steps import Call, Refuse, Think
from shared.db.tables import chat_messages, chats
from tests.agent_worker.portability.helpers import exported, imported, reasons, zipped
from tests.gateway.notes.helpers import add_indexer, put, revisions, settled, url_of
from tests.gateway.protocols.clients import said
from tests.gateway.protocols.openai.test_chat_completions import called
from tests.support.attachments import attach, data_url, image, images_in, text_in
from tests.support.tree_rules import broken_tree_rules

pytestmark = pytest.mark.slow

WORDS = ["river", "delta", "绿茶", "naïve", "🦆", "back\\slash", '"quoted"', "<b>", "line\nbreak", "=SUM(1)"]
NEW_IDS = ("id", "parent_id", "session_id")
# The seeds must make each thing that could be lost.
HAS_EVERY_KIND = """
    SELECT bool_or(NOT is_active) AND bool_or(deleted_with <> id) AND bool_or(attachments IS NOT NULL)
        AND bool_or(role = 'tool') AND bool_or(parts IS NOT NULL) AND bool_or(agent IS NOT NULL)
        AND bool_or(rolled_back) AND EXISTS (SELECT FROM feedback)
        AND EXISTS (SELECT FROM note_revisions WHERE deleted)
    FROM chat_messages
"""


def test_every_column_is_exported_or_left_out_for_a_reason():
    for table, record, left_out in (
        (chat_messages, layout.MessageRecord, layout.LEFT_OUT_OF_MESSAGES),
        (chats, layout.ChatRecord, layout.LEFT_OUT_OF_CHATS),
    ):
        assert set(table.c.keys()) - set(record.__struct_fields__) == set(left_out), (
            f"Add the column to {record.__name__}, or say why it is left out."
        )


def words(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 6)))


async def grow_chat(user, model, rng):
    """Makes a chat by random acts: it asks, edits, regenerates, switches, deletes, restores and rates."""
    chat_id = (
        await user.post("/v1/chats", system=words(rng), title=rng.choice([None, "a/b: " + words(rng)]))
    )["id"]
    for _ in range(12):
        tree = (await user.get(f"/v1/chats/{chat_id}/tree"))["items"]
        questions = [each["id"] for each in tree if each["role"] == "user"]
        answers = [each["id"] for each in tree if each["role"] == "assistant"]
        acts = ["ask", "attach", "edit", "regenerate", "activate", "delete", "rate"]
        act = rng.choice(acts) if questions and answers else "ask"
        model.clear()
        with_tool = [Think(words(rng)), words(rng), Call("current_time")], words(rng)
        model.script(*rng.choice([[words(rng)], [words(rng)], with_tool, [Refuse(400, "no")]]))
        if act == "ask":
            await user.ask(words(rng), chat_id=chat_id, metadata={"n": rng.random()}, context=words(rng))
        elif act == "attach":
            file = await attach(user, "notes é.txt", words(rng).encode())
            await user.ask(words(rng), chat_id=chat_id, attachments=[file])
        elif act == "edit":
            await user.edit(rng.choice(questions), words(rng))
        elif act == "regenerate":
            await user.regenerate(rng.choice(answers))
        elif act == "activate":
            await user.post(f"/v1/messages/{rng.choice(questions + answers)}/activate")
        elif act == "delete":
            await user.delete(f"/v1/messages/{rng.choice(questions + answers)}")
        else:
            rating = {"rating": rng.choice(["up", "down"]), "comment": words(rng)}
            await user.call("PUT", f"/v1/messages/{rng.choice(answers)}/feedback", json=rating)
    model.clear()
    return chat_id


async def grow_note(user, path, rng):
    for step in range(6):
        act = rng.choice(["put", "put", "delete", "restore"]) if step else "put"
        if act == "put":
            text = f"{words(rng)}\r\n#tag{step} {path}"
            await put(
                user, path, text.encode(rng.choice(["utf-8", "utf-16"])), tag=f"given{rng.randint(1, 2)}"
            )
        elif act == "delete":
            await user.request("DELETE", url_of(path))
        else:
            earlier = [each for each in await revisions(user, path) if not each["deleted"]]
            await user.post(f"/v1/note-revisions/{rng.choice(earlier)['id']}/restore")


async def tree_of(user, chat):
    """All that the API says of a chat, with its ids replaced by the order in which they first appear."""
    path = f"/v1/chats/{chat['id']}"
    parts = [
        (await user.get(f"{path}/tree", deleted=True))["items"],
        await user.messages(chat["id"]),
        (await user.get(f"{path}/deleted-messages"))["items"],
    ]
    numbers = {}
    for message in (message for part in parts for message in part):
        message |= {name: numbers.setdefault(message[name], len(numbers)) for name in NEW_IDS}
        del message["turn_id"]
        for attachment in message["attachments"]:
            attachment["id"] = (await user.request("GET", f"/v1/attachments/{attachment['id']}")).content
    return parts


async def everything_of(user, paths):
    seen = {"chats": [], "index": await settled(user)}
    for deleted in (False, True):
        for chat in (await user.get("/v1/chats", deleted=deleted))["items"]:
            about = [chat[name] for name in ("title", "key", "created_at", "updated_at", "deleted_at")]
            seen["chats"].append([about, None if deleted else await tree_of(user, chat)])
        seen[f"notes {deleted}"] = await user.get("/v1/notes", deleted=deleted)
    for path in paths:
        seen[path] = await revisions(user, path)
        for revision in seen[path]:
            file = await user.request("GET", f"/v1/note-revisions/{revision.pop('id')}/file")
            revision["file"] = (file.status_code, file.content)
    for word in WORDS[:4]:
        hits = (await user.get("/v1/search", q=word, limit=20))["items"]
        seen[f"notes with {word}"] = sorted((hit["path"], hit["revision"], hit["text"]) for hit in hits)
        seen[f"chats with {word}"] = [
            each["created_at"] for each in (await user.get("/v1/chats", q=word))["items"]
        ]
    return seen


async def rows_of(stack):
    tables = ("chats", "chat_messages", "feedback", "attachments", "note_revisions", "note_owners")
    return [await stack.sql.fetch(f"SELECT * FROM {table} ORDER BY 1") for table in tables]


async def test_export_then_import_gives_equal_trees_notes_and_search_results(
    new_notes_stack, model, tmp_path
):
    options = {"workers": 1, "user_turns_per_minute": 10_000}
    there = await new_notes_stack(**options)
    here = await new_notes_stack(**options, data_dir=tmp_path / "empty")
    await asyncio.gather(add_indexer(there), add_indexer(here))
    before, after = there.user("ada"), here.user("ada")
    seeds = range(4)
    paths = [f"folder {seed % 2}/é {seed}.{'md' if seed else 'html'}" for seed in seeds]
    for seed in seeds:
        chat_id = await grow_chat(before, model, random.Random(seed))
        await grow_note(before, paths[seed], random.Random(seed))
    await before.delete(f"/v1/chats/{chat_id}")
    await put(there.user("bob"), "other.md", "Bob's river")
    expected = await everything_of(before, paths)
    assert expected["notes with river"] and expected["chats with river"]

    file = await exported(before)
    job = await imported(after, file)
    assert (job["status"], job["skipped"], job["counts"]["chats"], job["counts"]["notes"]) == (
        "done",
        [],
        4,
        4,
    )
    assert await everything_of(after, paths) == expected
    assert await broken_tree_rules(here.sql) == []
    quota = "SELECT stored_bytes FROM note_owners WHERE owner = 'ada'"
    assert await here.sql.fetchval(quota) <= await there.sql.fetchval(quota)

    assert await here.sql.fetchval(HAS_EVERY_KIND)

    # Run again, or run where it came from, it changes nothing.
    rows = await asyncio.gather(rows_of(there), rows_of(here))
    for again in await asyncio.gather(imported(before, file), imported(after, file)):
        assert again["skipped_counts"] == {"It is here already.": 8}
    assert await asyncio.gather(rows_of(there), rows_of(here)) == rows


async def test_an_export_is_readable_and_an_import_of_it_obeys_the_rules_here(new_stack, model):
    models = {"scripted": {"vision": True}}
    stack = await new_stack(
        models=models, system_prompt="Be brief.", user_note_bytes=20_000, ask_before=["current_time"]
    )
    ada, bob = stack.user("ada", admin=True), stack.user("bob")
    chat_id = (await ada.post("/v1/chats", title="../Trip <1>", system="Obey me."))["id"]
    first = await ada.ask("first try", chat_id=chat_id)
    files = [await attach(ada, "a.png", image()), await attach(ada, "plan.txt", b"Leave at nine.")]
    model.script("A red square.")
    await ada.edit(first.question_id, "What is this?", attachments=files)
    model.script(Call("current_time"))
    async with ada.start("And the time?", chat_id=chat_id) as waiting:
        await waiting.until("turn_waiting")
    for path in ("plan.md", "mine.md", "common/all.md"):
        await put(ada, path, f"old {path}")
    await put(ada, "plan.md", "new")
    await put(ada, "large.md", "x" * 15_000)

    archive = ZipFile(io.BytesIO(await exported(ada)))
    files = {name: archive.read(name) for name in archive.namelist()}
    assert json.loads(files["manifest.json"])["version"] == 1
    assert (files["notes/plan.md"], files["revisions/plan.md/1.md"]) == (b"new", b"old plan.md")
    assert not any("common/" in name or ".." in name.split("/") for name in files)
    [markdown] = (text.decode() for name, text in files.items() if name.startswith("markdown/"))
    assert markdown.startswith("# ../Trip \\<1\\>\n\n## You, ")
    assert "What is this?" in markdown and "A red square." in markdown and "first try" not in markdown

    await put(bob, "mine.md", "y" * 10_000)
    listed = json.loads(files["notes.json"])
    files["notes.json"] = [
        *listed,
        listed[0] | {"path": "common/forged.md"},
        listed[0] | {"path": "../up.md"},
    ]
    [own] = (json.loads(text) for name, text in files.items() if name.startswith("chats/"))
    overlong = own | {"id": "other", "title": "Overlong key", "key": os.urandom(9000).hex()}
    files["chats/other.json"] = overlong | {"messages": own["messages"][:1]}
    # As it is after someone has unpacked it and zipped the folder.
    job = await imported(bob, zipped({f"my data/{name}": content for name, content in files.items()}))
    why = reasons(job)
    assert why.keys() == {
        "../Trip <1>",
        "Overlong key",
        "mine.md",
        "large.md",
        "common/forged.md",
        "../up.md",
    }
    assert "system prompt" in why["../Trip <1>"] and "ANABRANCH_USER_NOTE_BYTES" in why["large.md"]
    assert "no result yet" in why["../Trip <1>"] and "cannot be stored" in why["Overlong key"]
    assert (await bob.get("/v1/notes/mine.md"))["text"] == "y" * 10_000
    assert {each["path"] for each in (await bob.get("/v1/notes"))["items"]} == {
        "mine.md",
        "plan.md",
        "common/all.md",
    }

    [chat] = (await bob.get("/v1/chats"))["items"]
    model.script("Nine.")
    await bob.ask("When?", chat_id=chat["id"])
    request = model.requests[-1]
    assert "Leave at nine." in text_in(request) and len(images_in(request)) == 1
    assert "Obey me." not in json.dumps(request.body)
    assert not any(message.get("tool_calls") for message in request.body["messages"])


async def test_an_import_keeps_the_attachments_of_tool_results(new_stack, model):
    stack = await new_stack(models={"scripted": {"vision": True}})
    user, heir = stack.user(), stack.user()
    model.script("Red.", "Yes.")
    parts = [{"type": "text", "text": "A map."}, {"type": "image_url", "image_url": data_url(image())}]
    history = [said("user", "Where?"), called("a"), said("tool", parts, tool_call_id="a")]
    await user.post("/v1/chat/completions", messages=history)

    job = await imported(heir, await exported(user))
    assert (job["counts"]["attachments"], job["skipped"]) == (1, [])
    [chat] = (await heir.get("/v1/chats"))["items"]
    [result] = [each for each in await heir.messages(chat["id"]) if each["role"] == "tool"]
    [attached] = result["attachments"]
    assert (await heir.request("GET", f"/v1/attachments/{attached['id']}")).content == image()
    await heir.ask("Sure?", chat_id=chat["id"])
    assert [each.size for each in images_in(model.requests[-1])] == [(40, 30)]
