import asyncio
import io
import zipfile
from datetime import UTC, datetime
from uuid import uuid4

import httpx
import pytest

from anabranch_client import Anabranch, AnabranchError, ApiError, AsyncAnabranch, JobFailed, Unreachable
from tests.support.client import JWT_SECRET


async def test_lists_page_by_themselves(ada):
    made = [(await ada.chats.create(title=str(number))).id for number in range(53)]
    assert [chat.id async for chat in ada.chats.list()] == made[::-1]
    first = await ada.chats.list().page(limit=2)
    second = await ada.chats.list().page(first.next_cursor, limit=2)
    assert [chat.title for chat in first.items + second.items] == ["52", "51", "50", "49"]


async def test_a_long_chat_is_listed_oldest_first(ada):
    chat = await ada.chats.create()
    for number in range(27):
        async with ada.turns.stream(str(number), chat_id=chat.id) as turn:
            assert [event.type async for event in turn][-1] == "turn_done"
    assert (await ada.chats.messages(chat.id).page()).next_cursor
    questions = [each.content async for each in ada.chats.messages(chat.id) if each.role == "user"]
    assert questions == list(map(str, range(27)))


async def test_as_user_carries_the_organisation_the_groups_and_the_role(app):
    me = await app.as_user("ada", org="acme", groups=["hr"], admin=True).users.me()
    assert (me.user_id, me.org, me.groups, me.admin, me.operator) == ("ada", "acme", ["hr"], True, False)
    async with app.as_user("bob") as bob:
        me = await bob.users.me()
    assert (me.user_id, me.org, me.groups, me.admin) == ("bob", None, [], False)
    assert (await app.as_user("eve").users.me()).user_id == "eve"
    with pytest.raises(ValueError, match="as_user"):
        await app.users.me()


async def test_an_applications_own_ids_need_not_be_strings(app):
    me = await app.as_user(0, org=(org := uuid4())).users.me()
    assert (me.user_id, me.org) == ("0", str(org))
    with pytest.raises(ValueError, match="empty"):
        app.as_user(None)


@pytest.mark.parametrize("is_async", [True, False])
async def test_an_upload_is_a_path_a_file_or_chunks(ada, link, tmp_path, is_async):
    (path := tmp_path / "a.txt").write_bytes(data := b"Towel " * 100_000)

    async def stored(content):
        if is_async:
            return await ada.notes.put("a.txt", content)
        with Anabranch(link.url, api_key=ada.token()) as client:
            return await asyncio.to_thread(client.notes.put, "a.txt", content)

    with path.open("rb") as file, path.open() as text_file:
        for content in (path, file, io.BytesIO(data), bytearray(data), [data[:9], b"", data[9:]]):
            assert (await stored(content)).size == len(data)
        with pytest.raises(TypeError, match="rb"):
            await stored(text_file)
    with pytest.raises(FileNotFoundError):
        await stored(tmp_path / "missing.txt")
    path.write_bytes(b"Again")
    link.lose_the_reply_to(b"PUT /v1/notes/", b"Again")
    assert (await stored(path)).size == 5
    assert link._last_words is None


async def test_an_organisation_that_the_gateway_would_ignore_is_refused(link):
    async with AsyncAnabranch(link.url, jwt_secret=JWT_SECRET, org_claim="tenant") as app:
        with pytest.raises(AnabranchError, match="ANABRANCH_JWT_ORG_CLAIM"):
            await app.as_user("lost", org="acme").chats.create()
        assert await app.as_user("lost").chats.list().all() == []


async def test_none_is_sent_as_null_and_an_omitted_field_is_kept(app):
    admin = app.as_user("root", org="keep", admin=True)
    await admin.orgs.update("keep", retention_days=30)
    assert (await admin.orgs.update("keep", support_access=True)).retention_days == 30
    assert (await admin.orgs.update("keep", retention_days=None)).retention_days is None
    assert (await admin.notes.put("@org/pay.md", "x", readers=["hr", "cfo"])).readers == ["cfo", "hr"]
    assert (await admin.notes.put("@org/pay.md", "y")).readers == ["cfo", "hr"]
    assert (await admin.notes.put("@org/pay.md", "y", readers=[])).readers == []


async def test_a_path_stays_a_path(ada):
    path = "a b/100%?#é.md"
    assert (await ada.notes.put(path, "Grüße")).path == path
    assert (await ada.notes.get(path)).text == "Grüße"
    chat = await ada.chats.create()
    with pytest.raises(ApiError):
        await ada.notes.delete(f"../chats/{chat.id}")
    assert (await ada.chats.get(chat.id)).deleted_at is None


async def test_a_request_that_is_not_safe_to_repeat_is_sent_once(ada, link):
    link.lose_the_reply_to(b"POST /v1/schedules ", b"Weekly")
    at = datetime(2099, 1, 1, tzinfo=UTC)
    with pytest.raises(Unreachable):
        await ada.schedules.create("Weekly", "UTC", at=at)
    assert link._last_words is None
    assert len(await ada.schedules.list().all()) <= 1
    link.lose_the_reply_to(b"PUT /v1/notes/", b"Towel")
    assert (await ada.notes.put("a.md", "Towel")).revision == 1


async def test_an_export_is_waited_for_downloaded_and_imported(app, ada):
    await ada.turns.run("Keep this")
    job = await ada.jobs.wait((await ada.jobs.start_export()).id)
    file = b"".join([chunk async for chunk in ada.jobs.download(job.id)])
    assert zipfile.is_zipfile(io.BytesIO(file))
    heir = app.as_user("heir")
    assert (await heir.jobs.wait((await heir.jobs.start_import(file)).id)).counts.chats == 1
    with pytest.raises(JobFailed):
        await heir.jobs.wait((await heir.jobs.start_import(b"[not an export")).id)


async def test_each_groups_list_fits_its_model(app, link):
    admin = app.as_user("root", org="reads", admin=True)
    turn = await admin.turns.run("Hi")
    await admin.feedback.put(turn.result.message_id, "up", share=True)
    await admin.shares.create(turn.chat_id)
    await admin.notes.put("a.md", "Towel", tag=["t"])
    await admin.memories.create("Likes tea")
    await admin.agents.put("helper", prompt="Help.")
    await admin.schedules.create("Hi", "UTC", cron="0 9 1 1 *")
    key = await admin.keys.create("root", admin=True)
    async with AsyncAnabranch(f"{link.url}/v1/", api_key=key.key) as client:
        groups = "chats notes memories schedules shares feedback agents models users keys usage audit"
        for name in groups.split():
            assert await getattr(client, name).list().all(), name
        assert [each.user for each in await client.shares.list_all().all()] == ["root"]
        assert [each.up for each in await client.feedback.totals(["model"]).all()] == [1]
        assert (await client.turns.requests(turn.id).all())[0].reply.content == "echo: Hi"
        assert b"total_tokens" in await client.usage.csv()


def replying(*responses):
    """Returns a client of a stand-in for a newer gateway, or for what is no gateway."""
    replies = iter(responses)
    transport = httpx.MockTransport(lambda request: next(replies))
    return Anabranch("http://gateway.invalid", api_key="key", transport=transport)


def test_new_events_fields_and_values_break_nothing():
    result = '{"answer":"","message_id":null,"finish_reason":null,"rounds":1,"tool_calls":0,'
    lines = [
        'id: 1\ndata: {"type":"turn_started","turn_id":"t","chat_id":"c","session_id":"s",',
        'data: "user_message_id":"u","model":"m","mood":"calm"}\n',
        ": keep-alive\n",
        'id: 2\r\ndata: {"type":"hologram","size":3}\r\n\r',
        'id: end\ndata: {"type":"turn_done","result":' + result,
        'data: "usage":{},"memory":null,"sources":[{"kind":"dream","title":"","snippet":""}]}}\n\n',
    ]
    one_by_one = (bytes([byte]) for byte in "\n".join(lines).encode())
    response = httpx.Response(200, headers={"Content-Type": "text/event-stream"}, content=one_by_one)
    with replying(response).turns.stream("Hi") as turn:
        started, unknown, done = turn
    assert (started.mood, unknown.type, unknown.data["size"]) == ("calm", "unknown", 3)
    assert done.result.sources[0].kind == "dream"


def test_a_proxys_pages_are_retried_or_reported():
    empty = httpx.Response(200, json={"items": []})
    assert replying(httpx.Response(502, text="<html>"), empty).chats.list().all() == []
    for page in (
        httpx.Response(200, text="<html>"),
        httpx.Response(404, json=[]),
        httpx.Response(200, json={}),
    ):
        with pytest.raises(ApiError) as error:
            replying(page).users.me()
        assert error.value.code == "bad_response"


def test_a_proxys_cookie_is_not_passed_from_one_user_to_the_next():
    cookies = []

    def respond(request):
        cookies.append(request.headers.get("Cookie"))
        return httpx.Response(200, json={"items": []}, headers={"Set-Cookie": "session=ada"})

    app = Anabranch("http://gateway.invalid", jwt_secret=JWT_SECRET, transport=httpx.MockTransport(respond))
    for name in ("ada", "bob"):
        app.as_user(name).chats.list().all()
    assert cookies == [None, None]
