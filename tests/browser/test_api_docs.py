"""The page at /docs, as a developer uses it."""

from playwright.async_api import expect

from tests.browser.page import PATIENCE_MS


async def test_the_docs_send_an_example_and_can_reach_no_other_origin(browser, user, model):
    context = await browser.new_context()
    context.set_default_timeout(PATIENCE_MS)
    page, faults, elsewhere = await context.new_page(), [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))

    async def stay_offline(route):
        elsewhere.append(route.request.url)
        await route.abort()

    await context.route(lambda url: not url.startswith(user.url), stay_offline)
    await page.goto(f"{user.url}/docs?url={model.url}/other.json")
    assert elsewhere == []
    await page.get_by_role("button", name="Authorize", exact=True).click()
    await page.locator(".auth-container input").fill(user.token)
    await page.locator(".auth-container button[type=submit]").click()
    await page.locator(".auth-container .btn-done").click()
    await page.locator('.opblock-post .opblock-summary-path[data-path="/v1/turns"]').click()
    await page.get_by_role("button", name="Try it out").click()
    await page.get_by_role("button", name="Execute").click()
    answer = page.locator(".live-responses-table")
    await expect(answer).to_contain_text("echo: What is an anabranch?", timeout=PATIENCE_MS)
    assert faults == []
    assert await page.evaluate("localStorage.length") == 0

    # The scripted model stands for another origin.
    assert (
        await page.evaluate("url => fetch(url).then(() => 'sent', () => 'refused')", model.url) == "refused"
    )
    assert elsewhere == []
    await context.close()
