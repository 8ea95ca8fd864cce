"""Nothing that is imported counts in reports, usage or budgets as if it had happened here."""

from tests.agent_worker.portability.helpers import chats_by_title, exported, imported


async def rate(user, message_id, comment):
    await user.call("PUT", f"/v1/messages/{message_id}/feedback", json={"rating": "down", "comment": comment})


async def test_an_import_adds_nothing_to_an_organisations_feedback_usage_or_budget(new_stack):
    stack = await new_stack(jwt_org_claim="org_id", user_tokens_per_day=100_000)
    ada, bob = stack.user("ada", org="acme"), stack.user("bob", org="globex")
    admin, other_admin = stack.user(admin=True, org="globex"), stack.user(admin=True, org="acme")
    await rate(ada, (await ada.ask("Elsewhere")).answer_id, "Said at acme")
    await rate(bob, (await bob.ask("Here")).answer_id, "Said at globex")

    async def reports():
        paths = ("/v1/feedback", "/v1/feedback?format=csv", "/v1/usage?all=true&group_by=user,model")
        return [*[(await admin.request("GET", path)).text for path in paths], await bob.get("/v1/me")]

    before = await reports()
    assert "Said at globex" in before[0]
    await imported(bob, await exported(ada))
    assert await reports() == before

    # The importer still sees the rating. A new one is of an answer that was not given here either.
    chat_id = (await chats_by_title(bob))["Elsewhere"]["id"]
    _, answer = await bob.messages(chat_id)
    assert answer["feedback"]["comment"] == "Said at acme"
    await rate(bob, answer["id"], "On an imported answer")
    assert await reports() == before

    await rate(bob, (await bob.ask("Go on", chat_id=chat_id)).answer_id, "On a new answer")
    for reader, comments in ((admin, ["On a new answer", "Said at globex"]), (other_admin, ["Said at acme"])):
        assert [each["comment"] for each in (await reader.get("/v1/feedback"))["items"]] == comments
