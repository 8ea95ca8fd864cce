"""Signing in through an identity service. It is the example application's, which is npm's oidc-provider."""

from pathlib import Path

import pytest
from playwright.async_api import expect

from anabranch.local.ports import free_port
from tests.browser.page import PATIENCE_MS, Console
from tests.support.node import node_environment
from tests.support.serving import serving
from tests.support.waiting import eventually

IDENTITY = Path(__file__).parents[2] / "examples" / "tasks" / "identity"
REVOKED = "grant_type=refresh_token&client_id=console&refresh_token=revoked"


@pytest.fixture
async def addresses(cluster):
    """The addresses of a gateway that has an identity service, and of that service."""
    port = free_port()
    issuer = f"http://127.0.0.1:{port}"
    tokens = {"jwks_url": f"{issuer}/jwks", "jwt_issuer": issuer, "jwt_audience": "https://tasks.example"}
    [gateway] = await cluster.start("gateway", **tokens, jwt_org_claim="org", oidc_client_id="console")
    # The console renews a token that has under 30 s left, so here it does that before every request.
    given = {"PORT": str(port), "ANABRANCH_URL": gateway.url, "TOKEN_SECONDS": "25"}
    node = await node_environment(IDENTITY) | given
    async with serving(f"{issuer}/jwks", "node", IDENTITY / "server.js", env=node):
        yield gateway.url, issuer
    await gateway.kill()


async def pause_renewals(page):
    """Lasts until the page is left. Leaving it during a renewal would lose the new refresh token."""
    await page.evaluate(
        """new Promise((granted) =>
            navigator.locks.request("anabranch.tokens", () => new Promise(() => granted())))"""
    )


async def test_a_user_signs_in_stays_signed_in_and_makes_room_for_the_next(
    browser, addresses, model, look_at
):
    async def sign_in(name):
        await console.button("Use single sign-on").click()
        await page.locator("[name=login]").fill(name)
        await page.locator("[name=password]").fill("any")
        await page.keyboard.press("Enter")
        await console.button("Continue").click()
        await expect(page.locator(".sidebar footer")).to_contain_text(f"{name} in acme")

    gateway, issuer = addresses
    async with await browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        # The service's own pages name a web font.
        await context.route(lambda url: not url.startswith(addresses), lambda route: route.abort())
        console = Console(page := await context.new_page())
        await page.goto(f"{gateway}/#/bin")
        await console.button("Use single sign-on").click()
        await page.get_by_role("link", name="Cancel").click()
        await look_at("sign-in-cancelled", page.get_by_text("The identity service did not sign you in"))

        await page.goto(f"{gateway}/#/bin")
        await sign_in("ada@acme")
        assert page.url == f"{gateway}/#/bin"
        await console.open("New chat")
        await console.ask("Hello")
        # The service ends a session whose refresh token is used twice, as it would be by two tabs at once.
        other = await console.another_tab()
        await other.ask("Again")
        await pause_renewals(other.page)
        await other.page.close()

        await console.input.fill("Not sent yet")
        await pause_renewals(page)
        async with console.failing("POST", f"{issuer}/token"):
            await page.reload()
            await expect(page.get_by_role("alert")).to_contain_text("The identity service cannot be reached.")
        await expect(console.input).to_have_value("Not sent yet")

        await console.button("Sign out").click()
        await expect(page.get_by_label("API key")).to_be_visible()
        await eventually(lambda: page.evaluate("indexedDB.databases().then((all) => !all.length)"))
        await sign_in("bob@acme")
        await expect(console.input).to_have_value("")
        await expect(console.chats).to_have_count(0)

        await pause_renewals(page)
        await page.route(f"{issuer}/token", lambda route: route.continue_(post_data=REVOKED))
        await page.reload()
        await expect(page.get_by_role("alert")).to_have_text("Your session has ended. Sign in again.")
