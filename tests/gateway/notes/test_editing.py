"""The agent replaces only what it has seen, and can change a part of anything."""

import asyncio
import re

import pytest

from anabranch.testing.steps import Call
from tests.gateway.notes.helpers import put, url_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

LONG = "".join(f"Line {number} of the plan, на русском, 用中文 😀\n" for number in range(800))


class Chat:
    """Each of its turns has the model make some calls, a round for each, and gives their results."""

    def __init__(self, user, model):
        self.user, self.model, self.id = user, model, None

    async def calls(self, *rounds, **body):
        replies = iter([*rounds, "done"])
        self.model.respond = lambda request: next(replies) if request.get("tools") else "We read a plan."
        self.turn = await self.user.ask("please", chat_id=self.id, **body)
        assert self.turn.last["type"] == "turn_done"
        self.id = self.turn.chat_id
        return self.turn.of("tool_call_result")

    async def refusals(self, *rounds, **body):
        return [result["is_error"] for result in await self.calls(*rounds, **body)]


@pytest.fixture
def chat(user, model):
    return Chat(user, model)


@pytest.fixture
async def windows(new_stack, model):
    """A chat that can choose between the models `small` and `large`."""
    sizes = {"small": 4000, "large": 128_000}
    models = {name: {"id": "scripted", "context_window": size} for name, size in sizes.items()}
    return Chat((await new_stack(model="large", models=models)).user(), model)


def read(page=1, path="plan.md"):
    return Call("read_note", {"path": path, "page": page})


def write(content="new", path="plan.md"):
    return Call("write_note", {"path": path, "content": content})


def edit(old, new, path="plan.md"):
    return Call("edit_note", {"path": path, "old": old, "new": new})


def page_text(result):
    return result["content"].partition("\n")[2]


def page_count(result):
    return int(re.search(r"page \d+ of (\d+)", result["content"])[1])


async def text_of(user, path="plan.md"):
    return (await user.get(url_of(path)))["text"]


async def test_a_note_that_was_read_in_part_is_not_replaced(user, chat):
    await put(user, "plan.md", LONG)
    first, refused = await chat.calls(read(), write())
    assert refused["is_error"] and "edit_note" in refused["content"]
    assert await text_of(user) == LONG
    rest = [read(page) for page in range(2, page_count(first) + 1)]
    assert not any(await chat.refusals(rest, write()))
    assert await text_of(user) == "new"


async def test_a_note_that_was_not_read_or_has_changed_is_not_replaced(user, chat):
    await put(user, "plan.md", "mine")
    await put(user, "other.md", "other")
    assert await chat.refusals(read(path="other.md"), write()) == [False, True]
    # The model has not seen the result of a read in the same round.
    assert sorted(await chat.refusals([read(), write()])) == [False, True]
    await put(user, "plan.md", "mine, changed")
    (refused,) = await chat.calls(write())
    assert refused["is_error"] and "changed" in refused["content"]
    assert await text_of(user) == "mine, changed"


async def test_a_read_on_another_branch_does_not_count(user, chat, model):
    await put(user, "plan.md", "mine")
    await chat.calls(read())
    model.script(write(), "done")
    (result,) = (await user.regenerate(chat.turn.answer_id)).of("tool_call_result")
    assert result["is_error"] and await text_of(user) == "mine"


async def test_the_model_may_replace_what_it_wrote_itself(user, chat):
    assert not any(await chat.refusals(write("one"), write("two"), edit("two", "three")))
    assert await chat.refusals(write("four")) == [False]
    await put(user, "plan.md", "the user's text")
    # An edit shows the model nothing of the rest.
    assert await chat.refusals(edit("text", "words"), write()) == [False, True]
    assert await text_of(user) == "the user's words"


async def test_a_read_that_has_left_the_memory_does_not_count(windows, model):
    await put(windows.user, "plan.md", LONG[:12_000])
    (first,) = await windows.calls(read(), model="small")
    *pages, refused = await windows.calls(
        *(read(page) for page in range(2, page_count(first) + 1)), write(), model="small"
    )
    assert "".join(map(page_text, [first, *pages])) == LONG[:12_000]
    given_last = [request.body["messages"][-1]["content"] for request in model.requests]
    assert all(page["content"] in given_last for page in [first, *pages])
    assert refused["is_error"] and await text_of(windows.user) == LONG[:12_000]


async def test_pages_follow_on_when_the_window_changes(windows):
    await put(windows.user, "plan.md", LONG)
    pages = await windows.calls(read(1), read(2), model="small")
    pages += await windows.calls(read(3), model="large")
    for page in range(4, page_count(pages[-1]) + 1):
        pages += await windows.calls(read(page), model="large")
    assert "".join(map(page_text, pages)) == LONG
    assert await windows.refusals(write(), model="large") == [False]


@pytest.mark.parametrize("mark", [" [cut]", "\n[cut: the rest is left out]"])
async def test_no_trim_mark_is_stored(user, chat, mark):
    await put(user, "plan.md", "mine")
    assert await chat.refusals(write(f"min{mark}", path="copy.md"), edit("", mark)) == [True, True]
    await put(user, "plan.md", f"The user typed this{mark}")
    assert not any(await chat.refusals(edit("typed", "wrote"), read(), write(f"Still there{mark}")))


async def test_an_edit_changes_one_part_or_appends(user, chat):
    await put(user, "plan.md", LONG + "- tea", tag="mine")
    edits = [edit("Line 700 ", "Step 700 "), edit("", "- milk\n"), edit("", "- eggs"), edit("- tea\r\n", "")]
    assert not any(await chat.refusals(edits))
    note = await user.get(url_of("plan.md"))
    assert note["text"] == LONG.replace("Line 700 ", "Step 700 ") + "- milk\n- eggs"
    assert (note["revision"], note["tags"]) == (5, ["mine"])


async def test_an_edit_that_is_unclear_changes_nothing(stack, user, chat):
    await put(user, "plan.md", "one aaa one")
    await put(user, "a.html", "<p>one")
    await put(user, "huge.txt", "x" * (stack.settings.max_edited_note_bytes + 1))
    for call, cause in (
        (edit("one", "1"), "more than once"),
        (edit("aa", "b"), "more than once"),
        (edit("two", "2"), "does not hold"),
        (edit("aaa", "aaa"), "the same"),
        (edit("", "x", path="none.md"), "no such note"),
        (edit("one", "1", path="a.html"), ".md or .txt"),
        (edit("", "x", path="huge.txt"), "too long"),
        (edit("", "x", path="common/a.md"), "operator"),
    ):
        (result,) = await chat.calls(call)
        assert result["is_error"] and cause in result["content"]
    assert {note["revision"] for note in (await user.get("/v1/notes"))["items"]} == {1}


async def test_a_change_while_the_model_is_writing_is_not_lost(user, chat, model):
    await put(user, "plan.md", "mine")
    changed = asyncio.Event()
    turn = asyncio.create_task(chat.refusals(read(), [changed, write()]))
    await eventually(lambda: len(model.requests) == 2)
    await put(user, "plan.md", "mine, changed")
    changed.set()
    assert await turn == [False, True]
