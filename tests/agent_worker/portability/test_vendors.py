"""The exports of ChatGPT and Claude. The files are made here, in the shapes that public samples have."""

import io
import json
from zipfile import ZIP_BZIP2

import pytest

from agent_worker.portability.importing import chatgpt, claude
from agent_worker.portability.importing import json_items as reading
from agent_worker.portability.importing.json_items import json_items
from agent_worker.portability.importing.vendor_tree import UNKNOWN_LEFT_OUT
from shared.errors import Invalid, TooLarge
from shared.text import clean_json
from tests.agent_worker.portability.helpers import (
    CLAUDE_ROOT,
    chats_by_title,
    claude_message,
    ended,
    gpt_chat,
    gpt_node,
    imported,
    reasons,
    start_import,
    zipped,
)
from tests.support.attachments import text_in
from tests.support.stack import sent
from tests.support.tree_rules import broken_tree_rules

pytestmark = pytest.mark.slow

CITATION = "\ue200cite\ue202turn0search3\ue201"
BRANCHED = {
    # A child may come before its parent.
    "new answer": gpt_node("new", "assistant", "Not on the active path.", 1700000900),
    "new": gpt_node("system", "user", "Busan?", 1700000800),
    "root": {"parent": None, "message": None},
    "system": gpt_node("root", "system"),
    "hidden": gpt_node("system", "user", "About me", metadata={"is_visually_hidden_from_conversation": True}),
    "old": gpt_node(
        "hidden", "user", time=1700000100.5, content={"parts": [{"asset_pointer": "f"}, "Seoul?"]}
    ),
    "thought": gpt_node("old", "assistant", content={"thoughts": [{"content": "Look it up."}]}),
    "wait": gpt_node("thought", "assistant", "One moment."),
    "call": gpt_node("wait", "assistant", content={"text": "search()"}, recipient="browser"),
    "result": gpt_node("call", "tool", "A page"),
    "answer": gpt_node(
        "result",
        "assistant",
        f"\ue203Mild.\ue204 {CITATION}\ue200image\ue202turn0image2\ue201",
        1700000200,
        metadata={
            "model_slug": "gpt-4o",
            "content_references": [{"matched_text": CITATION, "alt": "[W](http://w)"}],
        },
    ),
    "x": gpt_node("y", "user", "its own ancestor"),
    "y": gpt_node("x", "assistant", "its own ancestor"),
}


async def test_a_chatgpt_export_keeps_its_branches_times_and_active_path(stack, user, model):
    deep = {str(n): gpt_node(str(n - 1), "assistant" if n % 2 else "user", f"m{n}") for n in range(3000)}
    file = zipped(
        {
            "conversations-000.json": [gpt_chat("Korea", BRANCHED, current_node="answer"), 7, {"mapping": 1}],
            "conversations-001.json": [
                gpt_chat("Dangling", BRANCHED, current_node="gone"),
                gpt_chat("Deep", deep, create_time=1e30),
                gpt_chat("Broken \ud83d\x00"),
                gpt_chat("Long", {"q": gpt_node(None, "user", "x" * 2**21)}),
            ],
            "chat.html": "<html>",
            "__MACOSX/._conversations-000.json": b"\x00\x05",
        }
    )
    job = await imported(user, file)
    assert (job["status"], job["done"]) == ("done", job["total"])
    assert job["counts"] == {"chats": 4, "messages": 5 + 5 + 3000 + 2, "notes": 0, "attachments": 0}
    why = reasons(job)
    assert all(word in why["Korea"] for word in ("pictures", "tools", "ancestors"))
    assert "not a chat" in why["Untitled"] and "limit" in why["Long"]
    assert "A part of it is missing or malformed." in why["Untitled"] and "`" not in why["Untitled"]

    chats = await chats_by_title(user)
    assert chats.keys() == {"Korea", "Dangling", "Deep", "Broken \ufffd\ufffd"}
    assert chats["Korea"]["updated_at"] == "2023-11-14T22:13:20Z"
    question, wait, answer = await user.messages(chats["Korea"]["id"])
    assert (question["content"], question["created_at"]) == ("Seoul?", "2023-11-14T22:15:00.500000Z")
    assert question["version"] == {"index": 1, "count": 2}
    assert (wait["reasoning"], wait["session_id"]) == ("Look it up.", answer["session_id"])
    assert (answer["content"], answer["model_id"]) == ("\n\nMild. [W](http://w)", "gpt-4o")
    assert await user.texts(chats["Dangling"]["id"]) == ["Busan?", "Not on the active path."]
    assert await broken_tree_rules(stack.sql) == []

    await user.ask("And in May?", chat_id=chats["Korea"]["id"])
    assert [text.split()[0] for _, text in sent(model.requests[-1])] == ["Seoul?", "One", "And"]
    assert (await user.regenerate(answer["id"])).answer == "echo: Seoul?"


async def test_a_claude_export_is_read_as_a_tree_or_a_flat_list_and_only_once(stack, user, model):
    blocks = [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "tool_use"},
        {"type": "text", "text": "At nine."},
    ]
    attached = [{"file_name": "plan.pdf", "extracted_content": "The train leaves at nine."}]
    tree = [
        claude_message("q", "human", "When?", 1, parent_message_uuid=CLAUDE_ROOT, attachments=attached),
        claude_message(
            "new", "assistant", "This block is not supported", 3, parent_message_uuid="q", content=blocks
        ),
        claude_message("old", "assistant", "No idea.", 2, parent_message_uuid="q"),
    ]
    flat = [
        {"sender": "human", "text": "", "files": [{"file_name": "a.png"}], "created_at": None},
        {"sender": "assistant", "text": "A cat."},
        {"sender": "human", "content": [{"type": "image"}]},
        {"sender": "assistant", "content": [{"type": "tool_use"}]},
        {"sender": "assistant", "text": ""},
    ]
    chats = [{"uuid": "1", "name": "Train", "chat_messages": tree}, {"name": "Cat", "chat_messages": flat}]
    first = await start_import(user, zipped({"conversations.json": chats, "users.json": []}))
    second = await start_import(user, chats)
    assert (await ended(user, first))["counts"] == {"chats": 2, "messages": 7, "notes": 0, "attachments": 1}
    second = await ended(user, second)
    assert reasons(second) == dict.fromkeys(["Train", "Cat"], "It is here already.")
    assert not any(second["counts"].values())

    chats = await chats_by_title(user)
    file, tools = "[A file that was not imported]", "[Tool calls that were not imported]"
    assert await user.texts(chats["Cat"]["id"]) == [file, "A cat.", file, tools]
    _, answer = await user.messages(chats["Train"]["id"])
    assert (answer["content"], answer["reasoning"], answer["version"]) == (
        "At nine.",
        "Hm.",
        {"index": 2, "count": 2},
    )
    model.script("Yes.")
    await user.ask("Sure?", chat_id=chats["Train"]["id"])
    assert "The train leaves at nine." in text_in(model.requests[-1])


async def test_claudes_manifest_of_links_is_answered_with_the_files_to_fetch(user):
    names = ["light_metadata-000.zip", "conversations-000.zip", "conversations-001.zip"]
    files = [
        {"category": name.split("-")[0], "filename": name, "export_url": "https://example.com/once"}
        for name in names
    ]
    job = await imported(user, {"total_files": 3, "data_files": files})

    assert (job["status"], job["error"]["code"]) == ("failed", "unknown_format")
    message = job["error"]["message"]
    assert "conversations-000.zip, conversations-001.zip" in message
    assert "light_metadata" not in message and "example.com" not in message


async def test_a_chatgpt_answer_that_names_no_model_has_its_chats_default(user):
    def chat(name, default, **metadata):
        nodes = {"q": gpt_node(None, "user", "Q"), "a": gpt_node("q", "assistant", "A", metadata=metadata)}
        return gpt_chat(name, nodes, default_model_slug=default)

    file = [
        chat("chat's", "gpt-4o"),
        chat("message's default", "gpt-4o", default_model_slug="o3"),
        chat("own", "gpt-4o", model_slug="gpt-5", default_model_slug="o3"),
        chat("routed", "auto"),
    ]
    await imported(user, file)

    models = {
        title: [message["model_id"] for message in await user.messages(chat["id"])]
        for title, chat in (await chats_by_title(user)).items()
    }
    assert models == {
        "chat's": [None, "gpt-4o"],
        "message's default": [None, "o3"],
        "own": [None, "gpt-5"],
        "routed": [None, None],
    }


async def test_a_bad_file_fails_its_job_with_the_cause(new_stack):
    stack = await new_stack(max_import_unpacked_bytes=2**20, max_import_bytes=2**20, worker_jobs=3)
    whole = json.dumps([gpt_chat("kept"), gpt_chat("cut")]).encode()
    cases = [
        ("too_large", zipped({"conversations.json": whole, "padding": bytes(2**21)})),
        ("invalid_json", whole[:-20]),
        ("invalid_zip", zipped({"conversations.json": whole})[:-30]),
        ("unsupported_zip", zipped({"conversations.json": whole}, ZIP_BZIP2)),
        ("newer_format", zipped({"manifest.json": {"format": "anabranch", "version": 2}})),
        ("unknown_format", b'{"hello": 1}'),
    ]
    started = [(code, user := stack.user(), await start_import(user, file)) for code, file in cases]
    for code, user, job in started:
        job = await ended(user, job)
        assert (job["status"], job["error"]["code"]) == ("failed", code)
        assert [*await chats_by_title(user)] == (["kept"] if code == "invalid_json" else [])
    assert await user.refusal("POST", "/v1/imports", content=b"") == (422, "empty_file")
    assert await user.refusal("POST", "/v1/imports", content=bytes(2**20 + 1)) == (413, "too_large")
    assert await stack.sql.fetchval("SELECT count(*) FROM job_pieces") == 0


@pytest.mark.parametrize(
    ("vendor", "chat"),
    [
        (chatgpt, gpt_chat("a", {"q": gpt_node(None, "critic", "hi")})),
        (claude, {"chat_messages": [claude_message("q", "Human", "hi")]}),
        (claude, {"chat_messages": [claude_message("q", "human", "", content=[{"type": "voice_note"}])]}),
    ],
)
def test_a_message_of_an_unknown_kind_is_not_left_out_in_silence(vendor, chat):
    assert vendor.read_chat(chat)[1] == [UNKNOWN_LEFT_OUT]


@pytest.mark.parametrize("chunk", range(13, 30))
def test_escapes_are_mended_wherever_a_chunk_ends(chunk, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_CHARACTERS", chunk)
    texts = ["🦆\\ud83d", "\ud83d🦆", "\udc00\x00", "\\\ud83dx", "\\\\u0000", "\ud83dé"] * 4
    items = json_items(io.BytesIO(json.dumps([*texts, 10**30, 0.5]).encode("utf-8-sig")), 1000)
    assert [item.value for item in items] == [*clean_json(texts), 10**30, 0.5]


def test_no_item_takes_more_memory_than_the_limit():
    large = {"title": "large", "mapping": [[]] * 100}
    first, second = json_items(io.BytesIO(json.dumps([large, {"title": "small"}]).encode()), 1000)
    assert (first.is_whole, first.value["title"], second.is_whole) == (False, "large", True)
    assert len(first.value["mapping"]) < 10
    with pytest.raises(TooLarge):
        list(json_items(io.BytesIO(json.dumps(["x" * 2**20]).encode()), 1000))
    with pytest.raises(Invalid, match="nests"):
        list(json_items(io.BytesIO(b"[" * 1000), 1000))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_file_that_is_not_utf_8_is_refused_and_not_misread(encoding):
    with pytest.raises(Invalid, match="UTF-8"):
        list(json_items(io.BytesIO('["café"]'.encode(encoding)), 1000))


def answers(vendor, fields):
    return [each.content for each in vendor.read_chat(fields)[0].messages if each.role == "assistant"]


@pytest.mark.parametrize("start", [6, 7])
def test_an_older_citation_of_chatgpt_becomes_a_link(start):
    cited = {"start_ix": start, "metadata": {"title": "Tide [table]", "url": "https://example.com/tides"}}
    answer = gpt_node("q", "assistant", "🌊 Noon【1†source】.", metadata={"citations": [cited]})
    chat = gpt_chat("Tides", {"q": gpt_node(None, "user", "When?"), "a": answer})
    assert answers(chatgpt, chat) == ["🌊 Noon ([Tide table](https://example.com/tides))."]


@pytest.mark.parametrize(
    ("kind", "written"),
    [("text/markdown", "Bring two tents."), ("code/python", "```\nBring two tents.\n```")],
)
def test_a_canvas_and_an_artifact_are_part_of_the_answer(kind, written):
    document = {"name": "List", "title": "List", "type": kind, "content": "Bring two tents."}
    call = gpt_node("q", "assistant", json.dumps(document), recipient="canmore.create_textdoc")
    chat = gpt_chat("Packing", {"q": gpt_node(None, "user", "A list?"), "a": call})
    blocks = [{"type": "tool_use", "name": "artifacts", "input": document}]
    messages = [claude_message("q", "human", "A list?"), claude_message("a", "assistant", "", content=blocks)]
    assert (
        answers(chatgpt, chat) == answers(claude, {"chat_messages": messages}) == [f"**List**\n\n{written}"]
    )
