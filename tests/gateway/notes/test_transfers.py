"""Large notes move a piece at a time, and each user has a bound on how many."""

import asyncio
import hashlib
import tracemalloc
from contextlib import AsyncExitStack, contextmanager

import httpx
import pytest

from shared.background import cancel_all
from tests.gateway.notes.helpers import put, revisions, url_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MIB = 2**20


@pytest.fixture
async def gateway_alone(new_notes_stack, monkeypatch):
    monkeypatch.setattr("gateway.files.transfers._UPLOAD_BYTES_PER_SECOND", 2**30)
    return await new_notes_stack(user_note_downloads=6, user_note_uploads=8)


@contextmanager
def memory_stays_under(most_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


async def test_a_long_note_comes_back_whole(gateway_alone):
    user, text = gateway_alone.user(), 'a "quote", \\134 \\x41 \x01 é 字 😀\n' * 30_000
    for file in (text.encode(), text.replace("\n", "\r\n").encode()):
        await put(user, "a.txt", file)
        route = f"/v1/note-revisions/{(await revisions(user, 'a.txt'))[0]['id']}"
        assert (await user.get(url_of("a.txt")))["text"] == (await user.get(route))["text"] == text
        assert (await user.request("GET", f"{route}/file")).content == file


async def test_unread_downloads_take_little_memory_and_are_limited(gateway_alone):
    user, other = gateway_alone.user(), gateway_alone.user()
    await put(user, "a.txt", b"some words\n" * 1_400_000)
    await put(user, "short.txt", "short")
    await put(other, "a.txt", b"some words\n" * MIB)
    url, headers = user.url + url_of("a.txt"), {"Authorization": f"Bearer {user.token}"}
    async with AsyncExitStack() as unread:
        with memory_stays_under(12 * MIB):
            for _ in range(6):
                response = await unread.enter_async_context(user.http.stream("GET", url, headers=headers))
                assert response.status_code == 200
        refused = await user.request("GET", url_of("a.txt"))
        assert (refused.status_code, refused.json()["error"]["setting"]) == (
            429,
            "ANABRANCH_USER_NOTE_DOWNLOADS",
        )
        await user.get(url_of("short.txt"))
        await other.get(url_of("a.txt"))

    async def is_served_again():
        return (await user.request("GET", url_of("a.txt"))).is_success

    await eventually(is_served_again)


async def test_parallel_uploads_take_little_memory_and_are_limited(gateway_alone):
    user, other, finish = gateway_alone.user(), gateway_alone.user(), asyncio.Event()

    async def slow_file():
        yield b"%PDF-1.4\n"
        for _ in range(64):
            yield b"x" * (MIB // 16)
        await finish.wait()

    with memory_stays_under(12 * MIB):
        uploads = [
            asyncio.create_task(user.request("PUT", url_of(f"{number}.pdf"), content=slow_file()))
            for number in range(9)
        ]
        await put(other, "a.txt", b"some words\n" * 40_000)
        finish.set()
        responses = await asyncio.gather(*uploads)
    assert sorted(response.status_code for response in responses) == [200] * 8 + [429]
    assert len((await user.get("/v1/notes"))["items"]) == 8


async def test_a_download_that_a_purge_overtakes_breaks_off(gateway_alone):
    user = gateway_alone.user()
    await put(user, "a.txt", b"some words\n" * 1_400_000)
    headers = {"Authorization": f"Bearer {user.token}"}
    async with user.http.stream("GET", user.url + url_of("a.txt"), headers=headers) as response:
        await user.delete(url_of("a.txt"), purge=True)
        with pytest.raises(httpx.RemoteProtocolError):
            await response.aread()


async def test_a_large_upload_is_checked_and_tagged_like_a_small_one(new_notes_stack):
    user = (await new_notes_stack(max_note_text_bytes=MIB // 2, max_note_bytes=MIB)).user()

    async def of_unknown_length():
        yield b"x" * (MIB + 1)

    for content, expected in (
        (bytes(range(256)) * 2000, (422, "unreadable")),
        (b"x" * MIB, (413, "too_large")),
        (of_unknown_length(), (413, "too_large")),
    ):
        assert await user.refusal("PUT", url_of("a.md"), content=content) == expected
    note = await put(user, "a.md", "---\ntags: [own]\n---\n" + "word " * 60_000, tag="given")
    assert (note["revision"], note["tags"]) == (1, ["own", "given"])
    file = bytes(range(256)) * 3000
    assert (await put(user, "a.pdf", file))["sha256"] == hashlib.sha256(file).hexdigest()
    (revision,) = await revisions(user, "a.pdf")
    assert (await user.request("GET", f"/v1/note-revisions/{revision['id']}/file")).content == file


async def test_a_user_s_next_large_upload_waits_but_no_other_does(new_notes_stack, monkeypatch):
    monkeypatch.setattr("gateway.files.transfers._UPLOAD_BYTES_PER_SECOND", 1000)
    stack = await new_notes_stack()
    user, file = stack.user(), b"x" * MIB
    await put(user, "first.pdf", file)
    second = asyncio.create_task(put(user, "second.pdf", file))
    for other in (stack.user(), stack.user()):
        await put(other, "theirs.pdf", file)
    await put(user, "small.md", "text")
    assert [note["path"] for note in (await user.get("/v1/notes"))["items"]] == ["first.pdf", "small.md"]
    await cancel_all(second)
