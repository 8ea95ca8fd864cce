"""Undoing what a turn did to notes."""

import asyncio

from anabranch.testing.steps import Call
from tests.gateway.notes.helpers import found, put, revisions, settled, url_of


def append(path, text):
    return Call("edit_note", {"path": path, "old": "", "new": text})


async def change(user, model, *calls):
    model.script(list(calls), "Done")
    turn = await user.ask("Go")
    assert not any(each["is_error"] for each in turn.of("tool_call_result")), turn.events
    return turn


async def undo(user, turn):
    return await user.post(f"/v1/turns/{turn.turn_id}/undo")


async def texts(user):
    paths = [note["path"] for note in (await user.get("/v1/notes"))["items"]]
    return {path: (await user.get(url_of(path)))["text"] for path in paths}


async def test_one_call_restores_what_was_created_changed_and_deleted(user, model):
    before = {"changed.md": "walrus", "deleted.md": "narwhal", "other.md": "seal"}
    for path, text in before.items():
        await put(user, path, text, tag="sea")
    turn = await change(
        user,
        model,
        Call("write_note", {"path": "created.md", "content": "penguin"}),
        append("changed.md", "once"),
        append("changed.md", "twice"),
        Call("delete_note", {"path": "deleted.md"}),
    )
    paths = ["changed.md", "created.md", "deleted.md"]
    assert turn.result["notes_changed"] == 3
    assert [each["changed_notes"] for each in await user.messages(turn.chat_id)] == [[]] * 6 + [paths]

    # Of two at once, one does it all.
    both = await asyncio.gather(undo(user, turn), undo(user, turn))
    assert sorted((each["restored"], each["skipped"]) for each in both) == [([], []), (paths, [])]
    assert sorted(each["deleted"] for each in both) == [[], ["created.md"]]
    assert await texts(user) == before
    assert (await user.get(url_of("deleted.md")))["tags"] == ["sea"]
    assert len(await revisions(user, "changed.md")) == 4
    assert (await user.messages(turn.chat_id))[-1]["changed_notes"] == []
    await settled(user)
    assert "deleted.md" in await found(user, "narwhal") and "created.md" not in await found(user, "penguin")


async def test_a_note_that_was_changed_since_or_in_between_is_skipped(user, model):
    for path in ("between.md", "since.md", "untouched.md"):
        await put(user, path, "first")

    async def after_the_users_change(body):
        await put(user, "between.md", "mine")
        model.script("Done")
        return append("between.md", "again")

    model.script([append(path, "agent") for path in ("between.md", "since.md", "untouched.md")])
    model.respond = after_the_users_change
    turn = await user.ask("Go")
    await put(user, "since.md", "mine")

    assert await undo(user, turn) == {
        "restored": ["untouched.md"],
        "skipped": ["between.md", "since.md"],
        "deleted": [],
    }
    assert await texts(user) == {"between.md": "mine\nagain", "since.md": "mine", "untouched.md": "first"}


async def test_turns_are_undone_newest_first(user, model):
    await put(user, "a.md", "0")
    first, second = [await change(user, model, append("a.md", text)) for text in "12"]
    assert (await undo(user, first))["skipped"] == ["a.md"]
    assert [(await undo(user, turn))["restored"] for turn in (second, first)] == [["a.md"], ["a.md"]]
    assert await texts(user) == {"a.md": "0"}


async def test_a_turn_can_be_undone_while_it_is_live_and_once_it_is_aborted(user, model):
    await put(user, "a.md", "0")
    go = asyncio.Event()
    model.script(append("a.md", "1"), [go, append("a.md", "2")], asyncio.Event())
    async with user.start("Go") as turn:
        await turn.until("tool_call_result")
        assert (await undo(user, turn))["restored"] == ["a.md"]
        go.set()
        await turn.until("tool_call_result")
        assert (await user.abort(turn.turn_id))["result"]["notes_changed"] == 1
    assert await texts(user) == {"a.md": "0\n2"}
    assert (await undo(user, turn))["restored"] == ["a.md"]
    assert await texts(user) == {"a.md": "0"}


async def test_undo_works_at_the_quota(stack, user, model):
    await put(user, "a.md", "precious")
    await put(user, "b.md", "dear")
    turn = await change(user, model, append("a.md", "!"), Call("delete_note", {"path": "b.md"}))
    full = "UPDATE note_owners SET stored_bytes = $2 WHERE owner = $1"
    await stack.sql.execute(full, user.id, stack.settings.user_note_bytes)
    assert await user.refusal("PUT", url_of("c.md"), content="x") == (413, "notes_full")
    assert (await undo(user, turn))["restored"] == ["a.md", "b.md"]
    assert await texts(user) == {"a.md": "precious", "b.md": "dear"}


async def test_another_user_cannot_undo_a_turn(stack, user, model):
    turn = await change(user, model, Call("write_note", {"path": "a.md", "content": "kept"}))
    assert await stack.user(admin=True).refusal("POST", f"/v1/turns/{turn.turn_id}/undo") == (
        404,
        "not_found",
    )
    assert await texts(user) == {"a.md": "kept"}
