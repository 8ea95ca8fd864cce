import asyncio

from playwright.async_api import expect

from tests.support.scripted_model import Call, Finish, Refuse, Think
from tests.support.waiting import eventually

CODE = "def twice(n):\n    return 2 * n"


def last_history(model):
    return [each["content"] for each in model.requests[-1].body["messages"] if each["role"] != "system"]


async def test_an_answer_streams_with_its_rounds_and_code(console, model):
    go_on = asyncio.Event()
    model.script(
        [Think("A note may say."), Call("read_note", {"path": "missing.md"})],
        ["Like **this**:\n\n", go_on, f"```python\n{CODE}\n```"],
    )
    await console.send("How do I double?")
    await expect(console.answer.locator(".markdown strong")).to_have_text("this")
    go_on.set()
    await console.ended()

    await console.answer.locator("summary").click()
    await expect(console.answer.locator(".thought, .tool pre")).to_contain_text(
        ["A note may say.", '"path": "missing.md"', "no such note"]
    )
    await expect(console.answer.locator(".hljs-keyword")).to_have_text(["def", "return"])
    await console.button("Copy the code").click()
    await expect(console.button("Copied")).to_be_visible()
    assert await console.page.evaluate("navigator.clipboard.readText()") == CODE
    tokens = sum(request.usage["total_tokens"] for request in model.requests)
    await expect(console.answer).to_contain_text(f"2 rounds · 1 tool call · {tokens:,} tokens")
    await expect(console.chats).to_have_text(["How do I double?"])


async def test_stop_keeps_text_or_else_returns_the_question(console, model):
    never = asyncio.Event()
    model.script(["Half an", never], [never])
    await console.send("First")
    await expect(console.answers).to_have_text(["Half an"])
    await console.button("Stop").click()
    await console.ended()

    await console.send("Second")
    await eventually(lambda: len(model.requests) == 2)
    await console.button("Stop").click()
    await expect(console.input).to_have_value("Second")
    await expect(console.answer).to_contain_text("will not remember")

    await console.ask("Third")
    assert last_history(model) == ["First", "Half an", "Third"]


async def test_an_answer_that_was_cut_off_says_so(console, model):
    model.script(["It began with", Finish("length")])
    await console.ask("Tell all")
    await expect(console.answer.get_by_role("status").first).to_contain_text("cut off")


async def test_edit_regenerate_and_switch_versions(console, model):
    await console.ask("One")
    await console.ask("Two")
    await console.button("Edit").first.click()
    await console.page.get_by_label("Edited question").fill("Uno")
    await console.button("Ask again").click()
    await expect(console.answers).to_have_text(["echo: Uno"])
    await console.ended()

    model.script("Another view")
    await console.button("Regenerate with…").click()
    await console.button("second").click()
    await expect(console.answer.locator(".versions")).to_have_text("2/2")
    await expect(console.answers).to_have_text(["Another view"])
    assert model.requests[-1].body["model"] == "second"

    await console.button("Previous version", console.answer).click()
    await expect(console.answers).to_have_text(["echo: Uno"])
    await console.button("Previous version", console.question).click()
    await expect(console.answers).to_have_text(["echo: One", "echo: Two"])


async def test_an_answer_goes_on_through_a_reload_and_a_killed_gateway(console, model, cluster):
    reloaded, killed, resumed = (asyncio.Event() for _ in range(3))
    model.script(
        ["Looking.", Call("read_note", {"path": "a.md"})],
        ["One ", reloaded, "two ", killed, "three", resumed],
    )
    await console.send("Count")
    await expect(console.answers).to_have_text(["Looking.", "One"])

    await console.page.reload()
    await expect(console.answers).to_have_text(["Looking.", "One"])
    reloaded.set()
    await expect(console.answers).to_have_text(["Looking.", "One two"])

    (gateway,) = cluster.of("gateway")
    await gateway.kill()
    await expect(console.page.get_by_text("Reconnecting")).to_be_visible()
    killed.set()
    await gateway.start()
    # The turn is still live, so this text can have come only by the resumed stream.
    await expect(console.answers).to_have_text(["Looking.", "One two three"])
    resumed.set()
    await console.ended()
    await expect(console.questions).to_have_text(["Count"])
    assert len(model.requests) == 2


async def test_delete_and_restore(console):
    await console.ask("Kept")
    await console.ask("Unwanted")
    await console.button("Delete the question").last.click()
    await expect(console.questions).to_have_text(["Kept"])
    await console.button("Undo").click()
    await expect(console.answers).to_have_text(["echo: Kept", "echo: Unwanted"])

    await console.button("Delete this chat").click()
    await expect(console.chats).to_have_count(0)
    await console.button("Bin").click()
    await console.button("Restore Kept").click()
    await expect(console.page.get_by_text("The bin is empty.")).to_be_visible()
    await console.button("Bin").click()
    await console.open("Kept")
    await expect(console.answers).to_have_text(["echo: Kept", "echo: Unwanted"])


async def test_failures_show_their_cause_and_lose_nothing(console, model, user):
    model.script(Refuse(400, "No such luck."))
    await console.ask("Try")
    await expect(console.answer.get_by_role("alert")).to_be_visible()

    # Another tab moves the chat on.
    await user.ask("Elsewhere", chat_id=console.page.url.rpartition("/")[2])
    await console.input.fill("Behind")
    await console.input.press("Enter")
    await expect(console.answers).to_have_text(["echo: Elsewhere"])
    await expect(console.page.locator(".chat-foot").get_by_role("alert")).to_be_visible()
    await expect(console.input).to_have_value("Behind")


async def test_a_long_chat_is_found_and_loads_as_it_scrolls(console, user):
    await user.ask("Another chat")
    chat_id = None
    for number in range(32):
        chat_id = (await user.ask(f"Question {number}", chat_id=chat_id)).chat_id
    await console.page.get_by_label("Search chats").fill("Question 31")
    await expect(console.chats).to_have_text(["Question 0"])
    await console.open("Question 0")
    await expect(console.answers.last).to_be_in_viewport()
    await expect(console.questions).to_have_count(30)
    await console.button("Earlier messages").evaluate("button => button.scrollIntoView()")
    await expect(console.questions).to_have_text([f"Question {number}" for number in range(32)])
    await expect(console.questions.nth(2)).to_be_in_viewport()


async def test_memory_fills_and_is_compacted(console, model):
    model.respond = lambda body: "Noted."
    bar = console.page.locator(".memory")
    await console.ask("Short")
    await expect(bar).not_to_contain_class("nearly-full")
    await console.ask("word " * 1400)
    await expect(bar).to_contain_class("nearly-full")
    await console.ask("more " * 600)
    await expect(console.answer).to_contain_text("Memory compacted")


async def test_the_keyboard_alone_and_an_input_method(console):
    keyboard = console.page.keyboard
    await expect(console.input).to_be_focused()
    devtools = await console.page.context.new_cdp_session(console.page)
    await devtools.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
    await devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "code": "Enter"})
    await keyboard.insert_text("你")
    await keyboard.press("Shift+Enter")
    await keyboard.type("b\n")
    await console.ended()
    assert await console.questions.all_text_contents() == ["你\nb"]

    for _ in range(3):
        await keyboard.press("Shift+Tab")
    await expect(console.button("Regenerate")).to_be_focused()
    await keyboard.press("Enter")
    await expect(console.answer.locator(".versions")).to_have_text("2/2")
    await expect(console.input).to_be_focused()


async def test_a_phone_has_a_drawer_and_no_sideways_scroll(console, model):
    await console.page.set_viewport_size({"width": 360, "height": 700})
    model.script(f"{'long' * 60}\n\n```\n{'wide ' * 60}\n```\n\n{'|cell' * 20}|\n{'|-' * 20}|")
    await console.ask("Wide")
    assert await console.page.locator(".transcript").evaluate("box => box.scrollWidth === box.clientWidth")
    await expect(console.chats).to_be_hidden()
    await console.button("Open the menu").click()
    await console.open("Usage")
    await expect(console.page.get_by_role("heading", name="Usage")).to_be_visible()
    await expect(console.chats).to_be_hidden()


async def test_hostile_markdown_stays_text(console, model, user):
    # Every address is the gateway's own, so that the page's policy would not hide a request for it.
    bait = f"{user.url}/bait"
    hostile = (
        f'<script src="{bait}"></script><img src="{bait}" onerror="alert(1)"><iframe src="{bait}">\n\n'
        "[a](javascript:alert(1)) [b](JaVa&#115;cript:alert(1)) [c](data:,x) <javascript:alert(1)>\n\n"
        f"![pixel]({bait}.png)\n\n```html\n</code><img src={bait}>\n```"
    )
    requests = []
    console.page.on("request", lambda request: requests.append(request.url))
    model.script([Think(hostile), Call("read_note", {"path": hostile})], hostile)
    await console.ask(hostile)
    await console.answer.locator("summary").click()

    await expect(console.answers).to_contain_text('onerror="alert(1)"')
    await expect(console.page.locator("main, .chat-list").locator("img, script, iframe")).to_have_count(0)
    links = await console.answer.locator("a").evaluate_all("links => links.map((link) => link.href)")
    assert f"{bait}.png" in links
    assert all(link.startswith(bait) for link in links)
    assert not [address for address in requests if "/bait" in address]


async def test_the_key_stays_out_of_addresses_and_logs(console, user, cluster):
    page = console.page
    await expect(console.input).to_be_visible()
    assert user.token not in page.url
    assert user.token not in cluster.of("gateway")[0].log.read_text()
    assert "default-src 'none'" in (await page.reload()).headers["content-security-policy"]

    await console.button("Sign out").click()
    for key, outcome in [("wrong", page.get_by_role("alert")), (user.token, console.input)]:
        await page.get_by_label("API key").fill(key)
        await console.button("Sign in").click()
        await expect(outcome).to_be_visible()
