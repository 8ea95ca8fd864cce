"""Changing a note safely, and getting back what it was."""

import asyncio

import pytest

from tests.gateway.notes.helpers import found, indexed, put, revisions, settled, url_of
from tests.gateway.notes.samples import pdf

pytestmark = pytest.mark.slow


async def listed(user, **params):
    return [note["path"] for note in (await user.get("/v1/notes", **params))["items"]]


async def status_of(user, method, route, headers, content=None):
    return (await user.request(method, route, headers, content=content)).status_code


async def test_if_match_lets_one_of_two_editors_win(user):
    route = url_of("a.md")
    assert await user.refusal("PUT", route, headers={"If-Match": "1"}) == (412, "precondition_failed")
    assert (await user.request("PUT", route, content="one")).headers["etag"] == '"1"'
    etag = (await user.request("GET", route)).headers["etag"]
    racing = [status_of(user, "PUT", route, {"If-Match": etag}, text) for text in ("mine", "yours")]
    assert sorted(await asyncio.gather(*racing)) == [200, 412]

    for number, given in enumerate(("2", 'W/"3"', '"1", "4"', "*")):
        assert await status_of(user, "PUT", route, {"If-Match": given}, f"text {number}") == 200
    restore = f"/v1/note-revisions/{(await revisions(user, 'a.md'))[-1]['id']}/restore"
    for method, target in (
        ("PUT", route),
        ("DELETE", route),
        ("DELETE", f"{route}?purge=1"),
        ("POST", restore),
    ):
        for given in ("5", "nonsense", ""):
            assert await status_of(user, method, target, {"If-Match": given}) == 412
    assert (await user.get(route))["text"] == "text 3"
    assert await status_of(user, "DELETE", route, {"If-Match": "6"}) == 204


async def test_if_none_match_only_creates(user):
    async def create(text):
        return await status_of(user, "PUT", url_of("a.md"), {"If-None-Match": "*"}, text)

    assert [await create(text) for text in ("one", "one", "two")] == [200, 412, 412]
    await user.delete(url_of("a.md"))
    assert await create("three") == 200


async def test_an_upload_keeps_the_tags_unless_it_gives_some(user):
    await put(user, "a.md", "---\ntags: [own]\n---\none", tag="given")
    assert (await put(user, "a.md", "---\ntags: [own]\n---\none"))["revision"] == 1
    assert (await put(user, "a.md", "two"))["tags"] == ["given"]
    assert (await put(user, "a.md", "two", tag="other"))["tags"] == ["other"]
    assert (await put(user, "a.md", "two", tag=""))["tags"] == []


async def test_the_list_is_filtered_by_path_and_status(user):
    await indexed(user, {"Work/Plan.md": "a", "100%_.md": "b", "ÉTÉ.md": "c", "work/empty.pdf": pdf("")})
    assert await listed(user, q="work/") == ["Work/Plan.md", "work/empty.pdf"]
    assert await listed(user, q="%_") == ["100%_.md"]
    assert await listed(user, q="e\u0301t") == ["ÉTÉ.md"]
    assert await listed(user, status="failed") == ["work/empty.pdf"]
    assert await listed(user, status="indexed", q="work") == ["Work/Plan.md"]
    assert await listed(user, status="pending") == []
    assert (await user.refusal("GET", "/v1/notes?status=done"))[0] == 422


async def test_tags_are_counted_in_any_case(stack, user):
    await put(stack.user(), "theirs.md", "text", tag="food")
    for path, tags in (
        ("a.md", ["Food", "old"]),
        ("a.md", ["Food"]),
        ("b.md", ["food", "tea"]),
        ("c.md", ["x"]),
    ):
        await put(user, path, "text", tag=tags)
    await user.delete(url_of("c.md"))
    first = await user.get("/v1/note-tags", limit=1)
    assert first["items"] == [{"tag": "Food", "count": 2}]
    rest = await user.get("/v1/note-tags", cursor=first["next_cursor"])
    assert rest == {"items": [{"tag": "tea", "count": 1}], "next_cursor": None}


@pytest.mark.parametrize(
    ("path", "file", "text"),
    [
        ("a.md", "café\n".encode(), "café\n"),
        ('记录 "1".txt', "café\r\n".encode("utf-16"), "café\n"),
        ("a.html", b"<p>walrus<script>alert(1)</script>", "walrus"),
    ],
)
async def test_a_revision_gives_its_text_and_its_file(stack, user, path, file, text):
    await indexed(user, {path: file})
    await put(user, path, "later")
    route = f"/v1/note-revisions/{(await revisions(user, path))[-1]['id']}"
    revision = await user.get(route)
    assert (revision["path"], revision["revision"], revision["text"]) == (path, 1, text)

    response = await user.request("GET", f"{route}/file")
    assert response.content == file
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"].startswith("attachment;")
    assert response.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in response.headers["content-security-policy"]
    for target in (route, f"{route}/file"):
        assert await stack.user(admin=True).refusal("GET", target) == (404, "not_found")


async def test_only_an_admin_reads_a_common_note_that_was_deleted(stack, user):
    admin = stack.user(admin=True)
    await put(admin, "common/pay.md", "salaries")
    route = f"/v1/note-revisions/{(await revisions(user, 'common/pay.md'))[0]['id']}"
    assert (await user.get(route))["text"] == "salaries"
    await admin.delete(url_of("common/pay.md"))
    for target in (route, f"{route}/file"):
        assert await user.refusal("GET", target) == (404, "not_found")
    assert (await admin.get(route))["text"] == "salaries"
    deletion = f"/v1/note-revisions/{(await revisions(admin, 'common/pay.md'))[0]['id']}"
    assert (await admin.get(deletion))["text"] == ""
    assert await admin.refusal("GET", f"{deletion}/file") == (422, "revision_is_deletion")
    await admin.delete(url_of("common/pay.md"), purge=True)


async def test_a_change_is_undone_at_the_quota_and_stores_nothing_twice(stack, user):
    user = user.at((await stack.add_gateway(user_note_bytes=12)).url)
    await put(user, "a.md", "walrus", tag="first")
    await put(user, "a.md", "otters", tag="second")
    await user.delete(url_of("a.md"))
    before = await revisions(user, "a.md")
    _, otters, walrus = before
    for revision in (otters, walrus, otters, walrus):
        restored = await user.post(f"/v1/note-revisions/{revision['id']}/restore")
        assert (restored["sha256"], restored["tags"]) == (revision["sha256"], revision["tags"])
    await settled(user)
    assert await found(user, "walrus", "text") == ["walrus"]

    after = await revisions(user, "a.md")
    assert after[4:] == before
    texts = [(await user.get(f"/v1/note-revisions/{each['id']}"))["text"] for each in after]
    assert texts == ["walrus", "otters", "walrus", "otters", "", "otters", "walrus"]
    stored = "SELECT sum(length(text)) FROM note_revisions JOIN notes n ON n.id = note_id WHERE owner = $1"
    assert await stack.sql.fetchval(stored, user.id) == 12
    assert await user.refusal("PUT", url_of("b.md"), content="x") == (413, "notes_full")
    await user.delete(url_of("a.md"), purge=True)
    await put(user, "b.md", "x" * 12)
    assert await user.refusal("PUT", url_of("c.md"), content="x") == (413, "notes_full")


async def test_rebuilding_is_limited_for_each_user(stack, user, embeddings):
    await indexed(user, {"a.md": "a quince"})
    for _ in range(stack.settings.user_rebuilds_per_day):
        await user.post("/v1/index/rebuild")
    await settled(user)
    refused = await user.request("POST", "/v1/index/rebuild")
    assert (refused.status_code, refused.json()["error"]["setting"]) == (
        429,
        "ANABRANCH_USER_REBUILDS_PER_DAY",
    )
    assert 0 < int(refused.headers["retry-after"]) <= 24 * 60 * 60
    assert (await user.get("/v1/index"))["pending"] == 0
    await stack.user().post("/v1/index/rebuild")

    await stack.sql.execute("UPDATE note_owners SET rebuild_day = rebuild_day - 1")
    await user.post("/v1/index/rebuild")
