"""One organisation's images do not hold up another's, and arrive whole."""

import asyncio
import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from anabranch.testing.steps import Call
from tests.support.attachments import attach, image
from tests.support.heavy_loads import noisy_photo
from tests.support.waiting import eventually


async def test_an_upload_is_scaled_ahead_of_another_organisations_backlog(new_stack):
    stack, served = await new_stack(workers=0, jwt_org_claim="org_id"), []

    async def upload(org):
        await attach(stack.user(org=org), "a.png", image())
        served.append(org)

    backlog = [asyncio.create_task(upload("heavy")) for _ in range(8)]
    await asyncio.wait(backlog, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.gather(upload("other"), *backlog)
    assert served.index("other") < 5


async def test_an_image_of_several_pieces_reaches_the_model_exactly_and_with_a_length(stack, user, model):
    model.respond = lambda body: "ok"
    photo = await attach(user, "photo.jpg", noisy_photo(700))
    await user.ask("Look", attachments=[photo])

    (request,) = model.requests
    stored = await stack.sql.fetchval("SELECT for_model FROM attachments WHERE id = $1", photo)
    url = request.body["messages"][-1]["content"][0]["image_url"]["url"]
    assert len(stored) > 2**18 and url == f"data:image/jpeg;base64,{base64.b64encode(stored).decode()}"
    assert "Content-Length" in request.headers and "Transfer-Encoding" not in request.headers


async def test_a_picture_of_another_format_is_refused_whatever_its_name(user):
    for content in (image("TIFF"), b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'):
        upload = {"params": {"name": "a.png"}, "content": content}
        assert await user.refusal("POST", "/v1/attachments", **upload) == (422, "unreadable")


@pytest.mark.parametrize("api", ["responses", "anthropic"])
async def test_the_other_apis_are_sent_the_image_too(new_stack, api):
    received = asyncio.Queue()

    async def refuse(request):
        received.put_nowait((request.content_length, await request.read()))
        return web.json_response({"error": {"message": "No."}}, status=400)

    async with RawTestServer(refuse) as server:
        remote = {"api": api, "base_url": str(server.make_url("/v1")), "api_key": "key", "vision": True}
        stack = await new_stack(models={"remote": remote})
        user = stack.user()
        await user.ask("Look", attachments=[await attach(user, "a.jpg", noisy_photo(700))], model="remote")

    length, body = received.get_nowait()
    stored = await stack.sql.fetchval("SELECT for_model FROM attachments")
    assert length == len(body) and base64.b64encode(stored).decode() + '"' in json.dumps(json.loads(body))


async def test_an_image_that_cannot_be_read_is_not_blamed_on_the_provider(stack, user, model):
    model.script([go_on := asyncio.Event(), Call("current_time")])
    photo = await attach(user, "a.png", image())
    async with user.start("Look", attachments=[photo]) as turn:
        await eventually(lambda: model.requests)
        await stack.sql.execute("DELETE FROM attachments WHERE id = $1", photo)
        go_on.set()
        await turn.finish()
    assert (turn.last["code"], len(model.requests)) == ("attachment_gone", 1)
