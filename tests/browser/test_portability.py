"""Sharing a chat, and export and import."""

import io
from signal import SIGCONT, SIGSTOP
from zipfile import ZipFile

import pytest
from playwright.async_api import expect

from tests.browser.page import MARKUP, UNREACHABLE


@pytest.fixture
def user(cluster, model):
    return cluster.user(org="acme")


async def test_a_shared_chat_is_read_by_its_audience_until_it_is_revoked(
    console, visit, cluster, user, model
):
    page, links = console.page, console.page.get_by_label("Link", exact=True)
    model.script(f"**Bold** {MARKUP} ![pixel]({user.url}/bait.png)")
    await console.ask(MARKUP)
    await console.button("Share this chat").click()
    async with console.failing("POST", "**/shares"):
        await console.button("Make a link").click()
        await expect(console.dialog.get_by_role("alert")).to_have_text(UNREACHABLE)
    await console.button("Make a link").press("Enter")
    await expect(links).to_have_count(1)
    await page.get_by_label("Who can read it").select_option("anyone")
    await page.get_by_label("How long it works").select_option("For a week")
    await console.button("Make a link").click()
    await expect(links).to_have_count(2)
    await expect(console.dialog.get_by_role("listitem").first).to_contain_text("ends")
    await console.button("Copy the link").first.click()
    await expect(console.button("Copied")).to_be_visible()
    for_anyone = await page.evaluate("navigator.clipboard.readText()")
    for_acme = await links.last.input_value()
    await page.keyboard.press("Escape")

    reader = await visit(for_anyone)
    title = reader.page.get_by_role("heading", level=1)
    await expect(reader.questions).to_have_text([MARKUP])
    await expect(reader.answers).to_have_text([f"Bold {MARKUP} pixel"])
    await expect(title).to_have_text(MARKUP)
    await expect(reader.page.locator("textarea, h1 img, article img")).to_have_count(0)

    async with reader.failing("GET", "**/v1/shared/*"):
        await reader.page.goto(for_acme)
        await expect(reader.page.get_by_role("alert")).to_contain_text(UNREACHABLE)
    await reader.page.get_by_label("API key").fill(cluster.user(org="acme").token)
    await reader.button("Sign in").click()
    await expect(reader.questions).to_have_text([MARKUP])

    await console.open("Shared links")
    async with console.failing("DELETE", "**/v1/shares/*"):
        await console.button("Revoke").last.click()
        await expect(console.toast).to_have_text(UNREACHABLE)
    await console.double_click(console.button("Revoke").last, lambda: expect(links).to_have_count(1))
    await expect(links).to_have_value(for_anyone)
    await reader.page.reload()
    await expect(title).to_have_text("This chat is not here")


async def test_an_export_is_saved_and_its_import_tells_what_was_skipped(console, cluster, user):
    page = console.page
    jobs = page.get_by_role("list", name="Exports and imports").get_by_role("listitem")
    await user.ask(MARKUP)
    erased = await user.ask("Erased")
    await console.open("Export and import")
    async with console.failing("POST", "**/v1/exports"):
        await console.button("Start an export").click()
        await expect(console.toast).to_have_text(UNREACHABLE)
    (worker,) = cluster.of("worker")
    worker.signal(SIGSTOP)
    try:
        await console.button("Start an export").press("Enter")
        await expect(page.get_by_role("progressbar", name="Export progress")).to_be_visible()
    finally:
        worker.signal(SIGCONT)
    name, export = await console.saved(console.button("Download"))
    assert name.endswith(".zip")
    assert f"chats/{erased.chat_id}.json" in ZipFile(io.BytesIO(export)).namelist()
    await expect(jobs).to_contain_text(["2 chats"])

    await user.delete(f"/v1/chats/{erased.chat_id}", purge=True)
    await console.come_back()
    await expect(console.chats).to_have_count(1)
    await console.pick("Choose a file", {"empty.zip": b""})
    await expect(page.get_by_role("alert")).to_have_text("The file was not imported. This file is empty.")
    await console.pick("Choose a file", {name: export})
    await page.get_by_text("What was left out").click()
    await expect(jobs.first.get_by_role("status")).to_have_text("done")
    await expect(jobs.first).to_contain_text("1 chat,")
    await expect(jobs.first.get_by_role("definition")).to_contain_text(MARKUP)
    await expect(console.chats).to_have_count(2, timeout=5000)
    await console.button("Remove").click()
    await expect(jobs).to_have_count(0)
