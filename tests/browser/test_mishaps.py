"""What goes wrong in daily use: other tabs, outages, failed answers, double clicks and a lost focus."""

import asyncio

from playwright.async_api import expect

from anabranch.testing.steps import Refuse


async def test_tabs_share_one_sign_in_that_no_broken_link_replaces(console, user, cluster):
    page = console.page
    await console.ask("Private")
    assert user.token not in page.url
    assert user.token not in cluster.of("gateway")[0].log.read_text()
    assert "default-src 'none'" in (await page.reload()).headers["content-security-policy"]

    for broken in (user.token[:-9], "坏"):
        await page.goto(f"{user.url}/#key={broken}")
        await expect(console.toast).to_contain_text("does not work")
        await console.button("Dismiss").click()
    other = await console.another_tab()
    await expect(other.chats).to_have_text(["Private"])
    await other.input.fill("A private draft")

    await console.button("Sign out").click()
    await expect(other.page.get_by_label("API key")).to_be_visible()
    for key, outcome in [("wrong", page.get_by_role("alert")), (cluster.user().token, console.input)]:
        await page.get_by_label("API key").fill(key)
        await console.button("Sign in").click()
        await expect(outcome).to_be_visible()
    await expect(other.input).to_have_value("")
    await expect(other.page.get_by_text("Your chats will be listed here.")).to_be_visible()


async def test_views_that_loaded_in_an_outage_recover(console, user, cluster):
    await console.ask("Before")
    usage = await console.another_tab()
    await expect(usage.answers).to_have_text(["echo: Before"])
    await console.open("New chat")
    (gateway,) = cluster.of("gateway")
    await gateway.kill()
    try:
        await console.open("Before")
        await usage.open("Usage")
        await usage.page.get_by_label("Search chats").fill("no such word")
        for part in (
            console.page.locator("main"),
            usage.page.locator("main"),
            usage.page.locator(".chat-list"),
        ):
            await expect(part.get_by_role("alert")).to_have_text(
                "The server cannot be reached. Trying again…"
            )
    finally:
        await gateway.start()
    await expect(console.answers).to_have_text(["echo: Before"])
    await expect(usage.page.locator(".figures")).to_be_visible()
    await expect(usage.page.get_by_text("No chat matches.")).to_be_visible()
    for tab in (console, usage):
        await expect(tab.page.get_by_role("alert")).to_have_count(0)


async def test_a_tab_without_the_feed_catches_up_with_changes_made_elsewhere(console, user):
    await console.page.context.route("**/v1/events", lambda route: route.abort())
    await console.page.reload()
    await console.ask("First")
    await user.ask("Elsewhere", chat_id=console.chat_id)
    await console.input.fill("Behind")
    await console.input.press("Enter")
    await expect(console.page.locator(".chat-foot .notice")).to_contain_text("gone on elsewhere")
    await expect(console.answers).to_have_text(["echo: First", "echo: Elsewhere"])
    await expect(console.input).to_have_value("Behind")

    other = await console.another_tab()
    await other.ended()
    await console.input.press("Enter")
    # Sooner than a tab would look by itself.
    await expect(other.answers.last).to_have_text("echo: Behind", timeout=10_000)
    await user.ask("Green tea from a program")
    await other.come_back()
    await expect(other.chats).to_have_count(2, timeout=5000)


async def test_a_failed_or_empty_answer_is_explained_and_tried_again(console, model):
    for replies in ([Refuse(400, "No such luck.")], [[], [], []]):
        model.script(*replies)
        await console.ask("Try")
        model.clear()
        await console.page.reload()
        await expect(console.answer.get_by_role("alert")).to_contain_text(". The model will not remember")
        await console.button("Try again").click()
        await expect(console.answer.locator(".markdown")).to_have_text("echo: Try")
        await console.ended()


async def test_a_double_click_acts_once(console, user, model):
    page, changes, go_on = console.page, [], asyncio.Event()
    for title in ("One", "Two", "Three"):
        await user.ask(title)
    await console.come_back()
    page.on("request", lambda sent: sent.method in ("GET", "HEAD") or changes.append(sent.method))
    await expect(console.chats).to_have_count(3)

    await console.double_click(console.button("Delete Three"), lambda: expect(console.chats).to_have_count(2))
    await expect(page.get_by_role("link", name="Two")).to_be_focused()
    await console.button("Delete Two").click()
    await console.open("Bin")
    rows = page.get_by_role("list", name="Deleted chats").get_by_role("listitem")
    await expect(rows).to_have_count(2)
    await console.double_click(console.button("Restore Three"), lambda: expect(rows).to_have_count(1))
    await console.open("One")
    assert changes == ["DELETE", "DELETE", "POST"]

    model.script([go_on, "Not stopped"])
    await console.input.fill("Again")
    await console.double_click(console.button("Send"), lambda: expect(console.button("Stop")).to_be_visible())
    go_on.set()
    await expect(console.answers.last).to_have_text("Not stopped")
    await console.ended()
    await console.button("Regenerate").last.click()
    await expect(console.answer.locator(".versions")).to_have_text("2/2")
    await console.double_click(
        console.button("Delete the answer").last,
        lambda: expect(console.answers.last).to_have_text("Not stopped"),
    )

    changes.clear()
    title, saved = page.get_by_label("Title"), asyncio.Event()

    async def hold_the_save(route):
        if route.request.method == "PATCH":
            await saved.wait()
        await route.continue_()

    await page.route(f"**/v1/chats/{console.chat_id}", hold_the_save)
    await console.double_click(console.button("Rename this chat"), lambda: expect(title).to_be_focused())
    await page.keyboard.type("Renamed\n\n")
    await expect(title).to_have_value("Renamed")
    saved.set()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Renamed")
    await expect(console.input).to_be_focused()
    assert changes == ["PATCH"]
    assert await user.texts(console.chat_id) == ["One", "echo: One", "Again", "Not stopped"]


async def test_the_composer_is_a_few_tabs_away_however_long_the_lists(console, user):
    page, chat_id = console.page, None
    for number in range(12):
        await user.post("/v1/chats", title=f"Chat {number}")
        chat_id = (await user.ask(f"Question {number}", chat_id=chat_id)).chat_id
    await console.come_back()
    await console.show_chat(chat_id)
    await expect(console.chats).to_have_count(13)

    await page.get_by_label("Search chats").focus()
    for key in ("Tab", "ArrowDown"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("link", name="Chat 11")).to_be_focused()
    for _ in range(15):
        await page.keyboard.press("Tab")
    await expect(console.input).to_be_focused()

    for key in ("Shift+Tab", "ArrowUp", "Tab", "Tab"):
        await page.keyboard.press(key)
    await expect(console.button("Delete the question").last).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(console.questions).to_have_count(11)
    await expect(console.input).to_be_focused()
    await page.get_by_label("Search chats").press("Shift+Escape")
    await expect(console.input).to_be_focused()
