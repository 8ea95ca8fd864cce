"""Chromium, signed in as a new user, on services that run as processes."""

import os

import pytest
from playwright.async_api import async_playwright

from tests.browser.page import PATIENCE_MS, Console, find_chromium
from tests.browser.tasks import web_task
from tests.support.processes import Cluster
from tests.support.stack import stack_settings

MODELS = """
[models.scripted]
prices = { prompt = 1000, completion = 2000 }
[models.second]
[models.small]
context_window = 1500
[models.offline]
"""


@pytest.fixture(scope="module")
async def browser():
    if not (chromium := find_chromium()):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on the PATH")
    await web_task("console")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def services():
    return "gateway", "worker"


@pytest.fixture(scope="module")
async def cluster(browser, services, new_settings, scripted_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "anabranch.toml").write_text(MODELS)
    stores = (await new_settings()).model_dump(include={"database_url", "redis_url"})
    async with Cluster(folder, **stores, **stack_settings(scripted_model), memory_tokens=2000) as cluster:
        await cluster.start(*services)
        yield cluster


@pytest.fixture
def user(cluster, model):
    return cluster.user()


@pytest.fixture
async def console(browser, user):
    """The test fails if a page throws, turns to another origin, or does what its security policy forbids."""
    context = await browser.new_context(
        permissions=["clipboard-read", "clipboard-write"],
        timezone_id="Pacific/Auckland",
        reduced_motion="reduce",
    )
    context.set_default_timeout(PATIENCE_MS)
    faults = []
    context.on("weberror", lambda failure: faults.append(failure.error))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    context.on("request", lambda sent: sent.url.startswith((user.url, "data:")) or faults.append(sent.url))
    page = await context.new_page()
    await page.goto(f"{user.url}/#key={user.token}")
    yield Console(page)
    await context.close()
    assert faults == []
