import asyncio
import json

from playwright.async_api import expect

from anabranch.testing.steps import Call, Finish, Think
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
    await expect(console.answer).to_contain_text(f"2 steps · 1 tool used · {tokens:,} tokens")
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
    await console.page.reload()
    await console.button("Stop").click()
    await expect(console.answer).to_contain_text("will not remember")
    await console.page.reload()
    await expect(console.input).to_have_value("Second")

    await console.input.fill("Third")
    await console.page.reload()
    await expect(console.input).to_have_value("Third")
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
    await console.open("Bin")
    await console.button("Restore Kept").click()
    await expect(console.page.get_by_text("The bin is empty.")).to_be_visible()
    await console.button("Open").click()
    await expect(console.answers).to_have_text(["echo: Kept", "echo: Unwanted"])

    await console.button("Delete this chat").click()
    await console.open("Bin")
    await console.page.get_by_label("Search the bin").fill("no such word")
    await expect(console.page.get_by_text("No deleted chat matches.")).to_be_visible()
    await console.page.get_by_label("Search the bin").clear()
    await console.button("Empty the bin").click()
    await console.button("Erase for good").click()
    await expect(console.page.get_by_text("The bin is empty.")).to_be_visible()


async def test_a_long_chat_is_found_and_loads_as_it_scrolls(console, user):
    await user.ask("Another chat")
    chat_id = None
    for number in range(32):
        chat_id = (await user.ask(f"Question {number}", chat_id=chat_id)).chat_id
    await console.page.get_by_label("Search chats").fill("31 question")
    await expect(console.chats).to_have_text(["Question 0"])
    await console.open("Question 0")
    await expect(console.answers.last).to_be_in_viewport()
    await expect(console.questions).to_have_count(30)
    await console.button("Earlier messages").evaluate("button => button.scrollIntoView()")
    await expect(console.questions).to_have_text([f"Question {number}" for number in range(32)])
    await expect(console.questions.nth(2)).to_be_in_viewport()

    # The version that comes back is longer than a page.
    await user.edit((await user.messages(chat_id))[2]["id"], "Another way")
    await console.come_back()
    await expect(console.questions).to_have_text(["Question 0", "Another way"])
    await console.button("Previous version").click()
    await expect(console.questions).to_have_count(32)
    await expect(console.button("Go to the end")).to_be_visible()
    await expect(console.questions.nth(1)).to_be_in_viewport()
    await expect(console.button("Previous version")).to_be_focused()


async def test_the_memory_bar_follows_the_path_and_the_model(console, model):
    model.respond = lambda body: "Noted."
    page, bar = console.page, console.page.locator(".memory")

    async def is_nearly_full(expected):
        await expect(bar).to_have_class("memory nearly-full" if expected else "memory")

    await console.ask("word " * 700)
    await is_nearly_full(False)
    for name, expected in [("small", True), ("scripted", False)]:
        await page.get_by_label("Model").select_option(name)
        await is_nearly_full(expected)

    model.script("long " * 750)
    await console.button("Regenerate").click()
    await is_nearly_full(True)
    for button, expected in [
        ("Previous version", False),
        ("Next version", True),
        ("Delete the answer", False),
        ("Undo", True),
    ]:
        await console.button(button).click()
        await is_nearly_full(expected)

    await console.ask("more " * 600)
    await page.reload()
    await expect(console.answer).to_contain_text("now has a summary of 2 earlier messages")


async def test_a_restored_answer_and_what_took_its_place_are_versions(console):
    await console.ask("One")
    await console.button("Delete the answer").click()
    await expect(console.answers).to_have_count(0)
    await console.ask("Two")
    await console.page.reload()
    await console.button("Deleted messages").click()
    await expect(console.dialog).to_contain_text("echo: One")
    await console.button("Restore").click()
    await expect(console.answers).to_have_text(["echo: One"])
    await expect(console.button("Deleted messages")).to_be_focused()
    await console.button("Next version").click()
    await expect(console.questions).to_have_text(["One", "Two"])
    await console.button("Previous version").click()
    await expect(console.answers).to_have_text(["echo: One"])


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


async def test_mathematics_and_diagrams_load_when_an_answer_has_them(console, model):
    page, loaded = console.page, []
    page.on("request", lambda request: loaded.append(request.url))
    await console.ask("It costs $5, or $10 with the case.")
    await expect(console.answers).to_have_text(["echo: It costs $5, or $10 with the case."])
    assert not [address for address in loaded if address.endswith(".js") and "/index-" not in address]

    model.script(
        "Take $a_1 * b_2 * \\vec c$ and $\\nosuch{x}$:\n\n$$\n\\frac{1}{2}\n- x\n$$\n\n"
        '```mermaid\ngraph LR\n  A["<img src=/bait>"] --> B\n```\n\n```mermaid\nno such kind\n```'
    )
    await console.ask("Show me")
    await expect(console.answer.locator("math msub")).to_have_text(["a1", "b2"])
    await expect(console.answer.locator("math mfrac")).to_have_text("12")
    await expect(console.answer).to_contain_text("$\\nosuch{x}$")
    diagram = console.answer.get_by_role("img", name="Diagram")
    assert await diagram.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
    await expect(console.answer.locator(".diagram").last).to_contain_text("no such kind")
    assert not [address for address in loaded if address.endswith("/bait")]


async def test_the_model_is_told_the_browsers_time_zone_if_the_gateway_knows_it(console, model):
    await console.ask("When?")
    assert "Pacific/Auckland" in json.dumps(model.requests[-1].body["messages"])

    await console.page.add_init_script(
        "Intl.DateTimeFormat.prototype.resolvedOptions = () => ({timeZone: 'Etc/Unknown'})"
    )
    await console.page.reload()
    await console.ask("And now?")
    await expect(console.answers.last).to_have_text("echo: And now?")
