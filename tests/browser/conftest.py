"""Chromium, signed in as a new user, on services that run as processes."""

import os
from contextlib import AsyncExitStack
from uuid import uuid4

import pytest
from playwright.async_api import async_playwright

from gateway.auth.keys import create_key
from shared.backends import open_backends
from tests.browser.looks import axe, look_at  # noqa: F401  (fixtures)
from tests.browser.page import PATIENCE_MS, Console, find_chromium
from tests.browser.tasks import web_task
from tests.support.client import Client
from tests.support.processes import Cluster
from tests.support.receiver import Receiver
from tests.support.stack import stack_settings

# A user outside acme has only the default agent.
CONFIG = """
[models.scripted]
prices = { prompt = 1000, completion = 2000 }
vision = true
[models.second]
[models.small]
context_window = 1500
[models.offline]

[agents.support]
description = "Answers questions on orders"
prompt = "You help our customers."
ask_before = ["write_note"]
handoffs = ["billing"]
orgs = ["acme"]

[agents.billing]
description = "Answers questions on bills"
prompt = "You explain bills."
model = "second"
models = ["second", "small"]
orgs = ["acme"]

[agents.lead]
tools = ["remember"]
delegates = ["researcher"]
orgs = ["lab"]

[agents.researcher]
description = "Looks up one question"
orgs = ["lab"]
"""


@pytest.fixture(scope="package")
async def browser():
    if not (chromium := find_chromium()):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on the PATH")
    await web_task("console")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
async def stores(new_settings):
    return await new_settings()


@pytest.fixture(scope="package")
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="package")
async def cluster(browser, stores, scripted_model, receiver, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "anabranch.toml").write_text(f'{CONFIG}\n{receiver.toml("app")}events = ["feedback.*"]')
    settings = stores.model_dump(include={"database_url", "redis_url"}) | stack_settings(scripted_model)
    settings |= {"credentials_key": "k" * 32, "org_model_urls": scripted_model.url}
    async with Cluster(folder, **settings, memory_tokens=2000, jwt_org_claim="org_id") as cluster:
        await cluster.start("gateway", "worker")
        yield cluster


@pytest.fixture(scope="package")
async def indexer(cluster):
    await cluster.start("indexer")


@pytest.fixture(scope="package")
async def operator(cluster, stores):
    async with open_backends(stores) as backends, backends.db.transaction() as conn:
        key = await create_key(conn, "root", admin=True)
    return Client(cluster.http, cluster.of("gateway")[0].url, "root", key)


@pytest.fixture
def org():
    return f"org-{uuid4().hex[:8]}"


@pytest.fixture
def user(cluster, model):
    return cluster.user()


@pytest.fixture
async def visit(browser, user):
    """Opens an address in a browser of its own.

    The test fails if a page throws, turns to another origin, or does what its security policy forbids.
    """
    faults, own = [], (user.url, f"blob:{user.url}", "data:")
    async with AsyncExitStack() as contexts:

        async def visit(address):
            context = await browser.new_context(
                permissions=["clipboard-read", "clipboard-write"],
                timezone_id="Pacific/Auckland",
                reduced_motion="reduce",
            )
            contexts.push_async_callback(context.close)
            context.set_default_timeout(PATIENCE_MS)
            context.on("weberror", lambda failure: faults.append(failure.error))
            context.on(
                "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
            )
            context.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
            page = await context.new_page()
            await page.goto(address)
            return Console(page)

        yield visit
    assert faults == []


@pytest.fixture
async def console(visit, user):
    return await visit(f"{user.url}/#key={user.token}")
