"""Open pages follow changes that are made elsewhere, with no timer and no return to the tab."""

from uuid import uuid4

import asyncpg
from playwright.async_api import expect


async def open_with_feed(visit, user, address):
    """Opens a page, and waits until it shows a change that only its feed can have told it of."""
    console = await visit(f"{user.url}/#key={user.token}")
    await expect(console.input).to_be_visible()
    await console.open(address)
    for count in (1, 2):
        await user.post("/v1/chats")
        await expect(console.chats).to_have_count(count)
    return console


async def test_a_member_sees_an_agent_that_an_admin_publishes_and_withdraws(visit, cluster, org):
    admin, member = cluster.user(admin=True, org=org), cluster.user(org=org)
    await admin.call("PUT", "/v1/agents/desk", json={"prompt": "Be brief."})
    console = await open_with_feed(visit, member, "New chat")
    agents = console.page.get_by_label("Agent").locator("option")

    await admin.call("PUT", "/v1/agents/sales", json={"prompt": "Be kind."})
    await expect(agents).to_have_text(["default", "desk", "sales"])
    await admin.call("DELETE", "/v1/agents/sales")
    await expect(agents).to_have_text(["default", "desk"])


async def test_the_usage_page_shows_a_new_limit_and_a_turn_on_another_device(visit, cluster, model, org):
    admin, member = cluster.user(admin=True, org=org), cluster.user(org=org)
    console = await open_with_feed(visit, member, "Usage")
    page = console.page
    await expect(page.get_by_text("No model was used")).to_be_visible()

    await admin.call("PUT", f"/v1/users/{member.id}/limits", json={"tokens_per_day": 731})
    await expect(page.get_by_role("list", name="What is left")).to_contain_text("731")
    await member.ask("Hello")
    await expect(page.get_by_role("table", name="Usage by model")).to_contain_text("scripted")


async def test_a_job_shows_as_it_comes_makes_progress_and_goes(visit, user, stores):
    console = await open_with_feed(visit, user, "Export and import")
    job_id, jobs = uuid4(), console.page.get_by_role("list", name="Exports and imports")
    sql = await asyncpg.connect(stores.database_url)
    try:
        # Its lease keeps the worker away, so the job is as far as the test says.
        await sql.execute(
            "INSERT INTO jobs (id, user_id, admin, kind, status, lease_until) "
            "VALUES ($1, $2, false, 'export', 'running', now() + interval '1 hour')",
            job_id,
            user.id,
        )
        await expect(jobs).to_be_visible()
        await sql.execute("""UPDATE jobs SET progress = '{"done": 3, "total": 8}' WHERE id = $1""", job_id)
        await expect(jobs.get_by_role("progressbar")).to_have_attribute("value", "0.375")
    finally:
        await sql.close()
    await user.call("DELETE", f"/v1/jobs/{job_id}")
    await expect(jobs).to_have_count(0)
