from anabranch.testing.steps import Call
from tests.gateway.notes.helpers import found, indexed, put, revisions, settled
from tests.gateway.notes.samples import pdf


async def called(user, model, name, **arguments):
    model.script(Call(name, arguments), "done")
    turn = await user.ask("please")
    assert turn.last["type"] == "turn_done"
    (result,) = turn.of("tool_call_result")
    return result


async def test_search_gives_passages_with_their_sources(user, model):
    await indexed(user, {"work/go-tips.md": "Wrap errors with context.", "soup.md": "Boil the lentils."})
    result = await called(user, model, "search_notes", query="wrap errors")
    assert result["content"].startswith("[source: work/go-tips.md]\nWrap errors with context.")
    source = {"kind": "note", "title": "go-tips.md", "path": "work/go-tips.md", "revision": 1}
    assert result["sources"][0].items() >= (source | {"snippet": "Wrap errors with context."}).items()


async def test_search_says_when_it_has_little(user, model, embeddings):
    assert "No passage" in (await called(user, model, "search_notes", query="lentils"))["content"]
    await indexed(user, {"soup.md": "Boil the lentils."})
    assert "weak" in (await called(user, model, "search_notes", query="who won the cup"))["content"]
    embeddings.fail(503)
    content = (await called(user, model, "search_notes", query="lentils"))["content"]
    embeddings.mend()
    assert "Only keywords" in content and "Boil" in content and "weak" not in content


async def test_with_the_indexer_down_chat_goes_on(new_stack, model):
    user = (await new_stack()).user()
    result = await called(user, model, "search_notes", query="anything")
    assert result["is_error"] and "indexer" in result["content"]
    assert await user.refusal("GET", "/v1/search?q=anything") == (503, "unavailable")
    await called(user, model, "write_note", path="a.md", content="kept")
    assert "kept" in (await called(user, model, "read_note", path="a.md"))["content"]
    await put(user, "a.pdf", pdf("text"))
    assert "not been read yet" in (await called(user, model, "read_note", path="a.pdf"))["content"]


async def test_the_list_comes_in_pages(user, model, monkeypatch):
    monkeypatch.setattr("agent_worker.tools.notes.reading._NOTES_IN_A_LIST", 2)
    for number in range(4):
        await put(user, f"{number}.md", "", tag=["last"] if number == 3 else [])
    lines = (await called(user, model, "list_notes"))["content"].splitlines()
    assert len(lines) == 3 and 'after="1.md"' in lines[-1]
    assert (await called(user, model, "list_notes", after="1.md"))["content"] == "2.md\n3.md (tags: last)"
    assert (await called(user, model, "list_notes", tag="last"))["content"] == "3.md (tags: last)"


async def test_the_pages_of_a_note_add_up_to_it(user, model):
    text = "😀" * 9000 + "the end"
    await put(user, "long.txt", text)
    pages = [await called(user, model, "read_note", path="long.txt", page=page) for page in (1, 2, 3)]
    assert pages[0]["content"].startswith("[source: long.txt] page 1 of 2\n")
    assert "".join(page["content"].partition("\n")[2] for page in pages[:2]) == text
    assert pages[2]["is_error"]


async def test_what_the_agent_writes_or_deletes_can_be_undone(user, model):
    await put(user, "plan.md", "by hand", tag="mine")
    await called(
        user, model, "edit_note", path="plan.md", old="by hand", new="---\ntags: [trip]\n---\n£5 → Kyoto"
    )
    await settled(user)
    assert await found(user, "kyoto", "text") == ["£5 → Kyoto"]
    assert (await user.get("/v1/notes/plan.md"))["tags"] == ["trip", "mine"]
    await called(user, model, "delete_note", path="plan.md")
    assert await found(user, "kyoto") == []

    history = await revisions(user, "plan.md")
    assert [each["author"] for each in history] == ["agent", "agent", "user"]
    await user.post(f"/v1/note-revisions/{history[-1]['id']}/restore")
    assert (await user.get("/v1/notes/plan.md"))["text"] == "by hand"


async def test_the_tools_reach_only_their_user_s_notes(stack, user, model):
    await indexed(user, {"diary.md": "my narwhal"})
    other = stack.user(admin=True)
    for name, arguments, is_error in (
        ("search_notes", {"query": "narwhal", "user_id": user.id}, False),
        ("list_notes", {}, False),
        ("read_note", {"path": "diary.md"}, True),
        ("read_note", {"path": f"../{user.id}/diary.md"}, True),
        ("delete_note", {"path": "diary.md"}, True),
        ("write_note", {"path": "common/rules.md", "content": "new"}, True),
        ("write_note", {"path": "report.pdf", "content": "new"}, True),
    ):
        result = await called(other, model, name, **arguments)
        assert (result["is_error"], result["sources"]) == (is_error, [])
        assert "narwhal" not in result["content"] and "diary.md\n" not in result["content"] + "\n"
    assert (await other.get("/v1/notes"))["items"] == []
    assert (await user.get("/v1/notes/diary.md"))["revision"] == 1
