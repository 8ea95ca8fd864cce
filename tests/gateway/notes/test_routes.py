import asyncio
import hashlib
import unicodedata

import pytest

from tests.gateway.notes.helpers import found, indexed, put, revisions, settled, url_of


async def paths(user, **params):
    return [note["path"] for note in (await user.get("/v1/notes", **params))["items"]]


async def test_a_note_is_stored_read_and_found(user):
    file = b"---\ntags: [Go, tips]\n---\n# Errors\n\nWrap them with fmt.Errorf.\n"
    stored = await put(user, "go-tips.md", file, tag="work")
    assert (stored["revision"], stored["status"]) == (1, "pending")
    assert stored["sha256"] == hashlib.sha256(file).hexdigest()
    index = await settled(user)
    assert (index["notes"], index["chunks"], index["failed"]) == (1, 1, 0)

    note = await user.get("/v1/notes/go-tips.md")
    assert (note["text"], note["tags"], note["status"]) == (file.decode(), ["Go", "tips", "work"], "indexed")
    (hit,) = (await user.get("/v1/search", q="wrapping errors"))["items"]
    assert (hit["id"], hit["text"]) == ("go-tips.md#0", "# Errors\n\nWrap them with fmt.Errorf.")


async def test_tags_filter_lists_and_searches_in_any_case(user):
    await put(user, "a.md", "apple pie", tag=["Food", "sweet"])
    await put(user, "b.md", "apple laptop", tag="tech")
    await settled(user)
    assert await paths(user, tag="food") == await found(user, "apple", tag="#FOOD") == ["a.md"]
    assert await paths(user, tag="none") == await found(user, "apple", tag="none") == []

    await put(user, "b.md", "apple laptop", tag="food")
    await settled(user)
    assert sorted(await found(user, "apple", tag="food")) == ["a.md", "b.md"]
    assert await found(user, "apple", tag="tech") == []


async def test_the_same_file_again_adds_no_revision(user):
    assert [(await put(user, "a.md", text))["revision"] for text in ("one", "one", "two")] == [1, 1, 2]


async def test_an_overwrite_and_a_delete_can_be_undone(user):
    await put(user, "a.md", "first walrus", tag="old")
    await indexed(user, {"a.md": "second otter"})
    await user.delete("/v1/notes/a.md")
    assert await found(user, "otter") == await paths(user) == []
    assert await paths(user, deleted=True) == ["a.md"]
    for method in ("GET", "DELETE"):
        assert await user.refusal(method, "/v1/notes/a.md") == (404, "not_found")

    deletion, _, first = await revisions(user, "a.md")
    refusal = await user.refusal("POST", f"/v1/note-revisions/{deletion['id']}/restore")
    assert (deletion["deleted"], refusal) == (True, (422, "revision_is_deletion"))
    restored = await user.post(f"/v1/note-revisions/{first['id']}/restore")
    assert (restored["revision"], restored["tags"]) == (4, ["old"])
    await settled(user)
    assert await found(user, "walrus", "text") == ["first walrus"]


async def test_a_purge_leaves_no_text(stack, user):
    await indexed(user, {"a.md": "a purged secret"})
    await user.delete("/v1/notes/a.md")
    await user.delete("/v1/notes/a.md", purge=True)
    assert await user.refusal("GET", "/v1/note-revisions?path=a.md") == (404, "not_found")
    assert await paths(user, deleted=True) == []
    for table in ("note_revisions", "note_chunks"):
        assert not await stack.sql.fetch(f"SELECT FROM {table} WHERE text LIKE '%purged secret%'")


async def test_lists_come_in_pages(user):
    for number in range(5):
        await put(user, f"{number}.md", "text")
        await put(user, "0.md", f"text {number}")
    for route, params, field, expected in (
        ("/v1/notes", {}, "path", [f"{number}.md" for number in range(5)]),
        ("/v1/note-revisions", {"path": "0.md"}, "revision", [6, 5, 4, 3, 2, 1]),
    ):
        seen, page = [], {"next_cursor": ""}
        while page["next_cursor"] is not None:
            page = await user.call("GET", route, params=params | {"limit": 2, "cursor": page["next_cursor"]})
            seen += [item[field] for item in page["items"]]
        assert seen == expected


async def test_no_user_can_touch_another_s_notes(stack, user):
    await indexed(user, {"diary.md": "my narwhal"})
    (revision,) = await revisions(user, "diary.md")
    for other in (stack.user(), stack.user(admin=True)):
        for method, route in (
            ("GET", "/v1/notes/diary.md"),
            ("DELETE", "/v1/notes/diary.md"),
            ("DELETE", "/v1/notes/diary.md?purge=true"),
            ("GET", "/v1/note-revisions?path=diary.md"),
            ("POST", f"/v1/note-revisions/{revision['id']}/restore"),
        ):
            assert await other.refusal(method, route) == (404, "not_found")
        assert await paths(other) == await found(other, "narwhal") == []
        assert (await indexed(other, {"diary.md": "their own"}))["notes"] == 1
    assert await found(user, "narwhal", "text") == ["my narwhal"]


async def test_another_user_s_notes_do_not_move_a_score(stack, user):
    await indexed(user, {"a.md": "merger plans", "b.md": "lunch plans today", "c.md": "lunch"})
    before = await found(user, "merger lunch", "score")
    await indexed(stack.user(), {f"{number}.md": "merger" for number in range(5)})
    assert await found(user, "merger lunch", "score") == before


async def test_everyone_reads_common_and_only_an_admin_writes_it(stack, user):
    admin = stack.user(admin=True)
    await indexed(admin, {"common/holidays.md": "We close at Easter."})
    assert await paths(user) == await found(user, "easter") == ["common/holidays.md"]
    assert (await user.get("/v1/notes/common/holidays.md"))["text"] == "We close at Easter."
    (revision,) = await revisions(user, "common/holidays.md")
    for method, route in (
        ("PUT", "/v1/notes/common/new.md"),
        ("DELETE", "/v1/notes/common/holidays.md"),
        ("POST", f"/v1/note-revisions/{revision['id']}/restore"),
        ("POST", "/v1/index/rebuild?all=true"),
    ):
        assert (await user.refusal(method, route))[0] == 403

    assert await admin.refusal("DELETE", "/v1/users/") == (404, "not_found")
    await admin.delete(f"/v1/users/{admin.id}")
    assert await paths(user) == ["common/holidays.md"]
    await admin.delete("/v1/notes/common/holidays.md")
    assert (await paths(user, deleted=True), await paths(admin, deleted=True)) == ([], ["common/holidays.md"])
    await admin.delete("/v1/notes/common/holidays.md", purge=True)


@pytest.mark.parametrize(
    "quoted",
    [
        "%2E%2E/a.md",
        "a/%2E%2E/common/a.md",
        "%2E/a.md",
        "/a.md",
        "a//b.md",
        "..%5Ca.md",
        "a%09b.md",
        "x" * 1100 + ".md",
    ],
)
async def test_a_bad_path_is_refused(user, quoted):
    assert await user.refusal("PUT", f"/v1/notes/{quoted}", content="text") == (422, "invalid_path")


async def test_names_as_people_write_them(user):
    names = ["My Notes/会议 记录.MD", "100% a+b #1?.txt", "café.md"]
    await indexed(user, {unicodedata.normalize("NFD", name): "kumquat" for name in names})
    assert await paths(user) == sorted(await found(user, "kumquat")) == sorted(names)
    for name in names:
        assert (await user.get(url_of(name)))["text"] == "kumquat"
    assert (await found(user, "会议"))[0] == names[0]


async def test_bad_uploads_store_nothing(user):
    for path, options, code in (
        ("a.mp4", {"content": "text"}, "unsupported_type"),
        ("README", {"content": "text"}, "unsupported_type"),
        ("a.md", {"content": bytes(range(256)) * 4}, "unreadable"),
        ("a.md", {"files": {"file": b"text"}}, "not_a_file"),
        ("a.md", {"content": "text", "params": {"tag": "x" * 101}}, "invalid_tags"),
    ):
        assert await user.refusal("PUT", url_of(path), **options) == (422, code)
    assert await paths(user) == []


async def test_odd_queries_are_answered(user):
    await indexed(user, {"a.md": "plain text"})
    for query in (" ", "the", "\x00", "'; --", "😀", "字" * 2000):
        assert await found(user, query) in ([], ["a.md"])
    assert (await user.refusal("GET", "/v1/search", params={"q": "x" * 2001}))[0] == 422


async def test_limits_name_their_setting_and_a_purge_makes_room(stack, user):
    gateway = await stack.add_gateway(max_note_bytes=100, max_note_text_bytes=60, user_note_bytes=120)
    user = user.at(gateway.url)

    async def refused_for(path, size):
        response = await user.request("PUT", url_of(path), content="x" * size)
        assert response.status_code == 413
        assert "ANABRANCH" not in response.json()["error"]["message"]
        return response.json()["error"]["setting"]

    assert await refused_for("a.pdf", 101) == "ANABRANCH_MAX_NOTE_BYTES"
    assert await refused_for("a.md", 61) == "ANABRANCH_MAX_NOTE_TEXT_BYTES"
    racing = [user.request("PUT", "/v1/notes/a.md", content=letter * 60) for letter in "abcdef"]
    assert sorted(each.status_code for each in await asyncio.gather(*racing)) == [200, 200] + [413] * 4
    await user.delete("/v1/notes/a.md")
    assert await refused_for("b.md", 1) == "ANABRANCH_USER_NOTE_BYTES"
    await user.delete("/v1/notes/a.md", purge=True)
    assert (await put(user, "b.md", "x" * 60))["revision"] == 1
