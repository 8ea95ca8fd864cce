"""What one organisation's images and schemas add to a service's memory, with child processes counted."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from tests.support.attachments import attach
from tests.support.heavy_loads import (
    DEEP_ANSWER,
    RECURSIVE_SCHEMA,
    SWELLING_SCHEMA,
    DrainingModel,
    blank_png,
    memory_with_children,
    noisy_photo,
)
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a child's memory cap."),
]

MAX_GROWTH = 200e6


@pytest.fixture(scope="module")
async def drain():
    async with DrainingModel() as model:
        yield model


@pytest.fixture(scope="module")
async def cluster(new_settings, drain, tmp_path_factory):
    stores, folder = await new_settings(), tmp_path_factory.mktemp("loads")
    (config := folder / "anabranch.toml").write_text(
        "[models.scripted]\nvision = true\ncontext_window = 1000000\n"
    )
    settings = {"database_url": stores.database_url, "redis_url": stores.redis_url, "config": config}
    async with Cluster(folder, jwt_org_claim="org_id", **settings, **stack_settings(drain)) as cluster:
        await cluster.start("gateway", "worker")
        await cluster.user().ask("Warm up")
        yield cluster


@asynccontextmanager
async def within_the_bound(cluster, kind):
    pid = cluster.of(kind)[0].pid
    samples = [memory_with_children(pid)]

    async def watch():
        while True:
            samples.append(memory_with_children(pid))
            await asyncio.sleep(0.02)

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
    assert max(samples) - samples[0] < MAX_GROWTH


async def test_turns_with_many_images_hold_little_of_a_worker(cluster, drain):
    user, photo = cluster.user(org="acme"), noisy_photo()
    ids = [await attach(user, "photo.jpg", photo) for _ in range(10)]
    drain.request_bytes.clear()
    drain.may_answer.clear()
    async with within_the_bound(cluster, "worker"):
        turns = asyncio.gather(*(user.ask("Look", attachments=ids) for _ in range(8)))
        try:
            # All are sent before any is answered, so a slow model holds up no other request.
            await eventually(lambda: len(drain.request_bytes) == 8, seconds=55)
        finally:
            drain.may_answer.set()
        assert {turn.answer for turn in await turns} == {drain.answer}
    assert min(drain.request_bytes) > 10 * len(photo)


async def test_uploads_of_the_largest_image_hold_little_of_a_gateway(cluster):
    png = blank_png()
    async with within_the_bound(cluster, "gateway"):
        await asyncio.gather(*(attach(cluster.user(org="acme"), "large.png", png) for _ in range(2)))


async def test_an_image_that_needs_too_much_memory_is_refused_with_the_setting(cluster):
    upload = {"params": {"name": "large.png"}, "content": blank_png(interlaced=True)}
    async with within_the_bound(cluster, "gateway"):
        response = await cluster.user().request("POST", "/v1/attachments", **upload)
    assert response.status_code == 413
    assert response.json()["error"]["setting"] == "ANABRANCH_IMAGE_MEMORY_BYTES"


async def test_turns_with_a_recursive_schema_hold_little_of_a_worker(cluster, drain, monkeypatch):
    monkeypatch.setattr(drain, "answer", DEEP_ANSWER)
    asks = (cluster.user(org="acme").ask("Nest", output_schema=RECURSIVE_SCHEMA) for _ in range(2))
    async with within_the_bound(cluster, "worker"):
        turns = await asyncio.gather(*asks)
    assert {turn.last["code"] for turn in turns} == {"invalid_output"}


async def test_a_schema_that_swells_as_it_compiles_is_refused_and_holds_little_of_a_gateway(cluster):
    body = {"message": "Hi", "output_schema": SWELLING_SCHEMA, "stream": False}
    async with within_the_bound(cluster, "gateway"):
        response = await cluster.user().request("POST", "/v1/turns", json=body)
    assert (response.status_code, response.json()["error"]["code"]) == (422, "invalid_schema")
