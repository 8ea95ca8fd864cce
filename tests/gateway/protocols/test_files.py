"""Files that the AI SDK's real client and a hook send with a question."""

import pytest

from tests.gateway.protocols.ai_sdk import Page, ui_message
from tests.gateway.protocols.hook import hook_send, said
from tests.support.attachments import attach, data_url, image, images_in, text_in
from tests.support.stack import Stack, stack_settings

PHOTO = {"type": "file", "mediaType": "image/png", "filename": "photo.png", "url": data_url(image())}
ATTACHED = {"experimental_attachments": [{"url": "data:,forty%20two", "contentType": "text/plain"}]}
QUESTION = ui_message("user", "What is this?") | {"content": "What is this?"}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(**stack_settings(scripted_model), models={"scripted": {"vision": True}})
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture(autouse=True)
def says_ok(model):
    model.respond = lambda body: "ok"


@pytest.fixture(params=[6, 7], ids=["ai6", "ai7"])
async def page(request, drive, user):
    return await Page(drive).do("open", version=request.param, url=user.url, token=user.token, messages=[])


async def stored(stack, user):
    return await stack.sql.fetchval("SELECT count(*) FROM attachments WHERE user_id = $1", user.id)


async def test_file_parts_are_stored_once_and_follow_an_edit(stack, page, user, model):
    await page.run("sendMessage", files=[PHOTO])
    await page.run("sendMessage", text="And this?")
    await page.run("regenerate")
    assert (page.texts, page.errors) == (["", "ok", "And this?", "ok"], [])
    assert [len(images_in(request)) for request in model.requests] == [1, 1, 1]
    assert await stored(stack, user) == 1

    # The text is the same, so only the file makes this an edit.
    uploaded = await attach(user, "facts.txt", b"forty two")
    file = {"type": "file", "mediaType": "text/plain", "url": f"{user.url}/v1/attachments/{uploaded}"}
    await page.run("sendMessage", text="And this?", files=[file], messageId=page.messages[2]["id"])
    assert "forty two" in text_in(model.requests[-1])
    questions = (await user.messages(page.metadata["chat_id"]))[::2]
    assert [(each["attachments"][0]["name"], each["version"]["count"]) for each in questions] == [
        ("photo.png", 1),
        ("facts.txt", 2),
    ]


async def test_a_url_is_not_fetched_and_its_refusal_does_not_block_the_chat(page, model):
    await page.run("sendMessage", text="Look", files=[PHOTO | {"url": f"{model.url}/photo.png"}])
    assert "unsupported_url" in page.errors[0]
    await page.run("sendMessage", text="Never mind")
    assert (page.texts[-1], len(model.requests)) == ("ok", 1)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/api/chat", {"message": "What is this?"} | ATTACHED),
        ("/api/ai-sdk", {"message": QUESTION | ATTACHED}),
        ("/api/ai-sdk", {"messages": [QUESTION]} | ATTACHED),
        ("/api/chat", {"messages": [QUESTION | ATTACHED]}),
        ("/api/chat", {"messages": [QUESTION | ATTACHED]} | ATTACHED),
        *(("/api/chat", {"messages": [QUESTION], place: ATTACHED}) for place in ("data", "body", "options")),
        ("/api/chat", {"messages": [QUESTION | {"attachments": ATTACHED["experimental_attachments"]}]}),
    ],
)
async def test_an_attachment_is_taken_wherever_it_is(user, model, route, body):
    assert (await user.request("POST", route, json=body)).status_code == 200
    assert text_in(model.requests[0]).count("forty two") == 1


async def test_a_chat_that_starts_from_a_list_has_its_files(user, model):
    shown = said("user", [{"type": "image_url", "image_url": {"url": PHOTO["url"]}}])
    lost = said("user", "And?", attachments=[{"url": "blob:gone"}])
    await hook_send(
        user, shown, said("assistant", "Red."), lost, said("assistant", "Hm."), said("user", "Sure?")
    )
    assert len(images_in(model.requests[0])) == 1


async def test_a_file_that_is_malformed_or_not_the_users_is_refused(stack, user):
    for file, expected in [
        (await attach(stack.user(), "theirs.txt", b"secret"), (404, "not_found")),
        ({"url": "data:text/plain;base64,#"}, (422, "invalid_data_url")),
        ({"url": "data:audio/wav;base64,AAAA"}, (422, "unsupported_type")),
        ({"name": "a.txt"}, (422, "unsupported_part")),
    ]:
        body = {"message": "Hi", "attachments": [file]}
        assert await user.refusal("POST", "/api/chat", json=body) == expected
    assert (await user.get("/v1/chats"))["items"] == []
