"""A customer's whole life on a running deployment, by the API alone."""

from tests.gateway.organisations.test_people import keyed, public_link
from tests.support.belongings import all_rows


async def test_a_tenant_is_made_runs_its_own_assistant_and_is_erased(stack, operator, model):
    async def answer_to(user):
        """Asks the tenant's agent. Gives the prompt that the model got, and the answer's version."""
        turn = await user.ask("hi", agent="helpdesk")
        assert turn.last["type"] == "turn_done"
        answer = (await user.messages(turn.chat_id))[-1]
        return model.requests[-1].body["messages"][0]["content"], answer["agent_version"]

    await operator.call("PUT", "/v1/orgs/umbrella", json={"retention_days": 90})
    assert "umbrella" in [org["id"] for org in (await operator.get("/v1/orgs"))["items"]]
    boss = stack.user("boss")
    made = await operator.call("POST", "/v1/keys?org=umbrella", json={"user": "boss", "admin": True})
    boss.token = made["key"]
    ada, leaver = [await keyed(boss, name) for name in ("ada", "leaver")]

    for version, prompt in enumerate(["Be kind.", "Be rude."], 1):
        published = await boss.call("PUT", "/v1/agents/helpdesk", json={"prompt": prompt})
        assert published["version"] == version
        sent_prompt, answered_by = await answer_to(ada)
        assert prompt in sent_prompt and answered_by == version
    await boss.post("/v1/agents/helpdesk/publish", version=1)
    sent_prompt, answered_by = await answer_to(ada)
    assert "Be kind." in sent_prompt and "Be rude." not in sent_prompt and answered_by == 1

    _, link = await public_link(leaver)
    assert (await stack.http.get(link)).status_code == 200
    await boss.call("PATCH", "/v1/users/leaver", json={"disabled": True})
    assert await leaver.refusal("POST", "/v1/turns", json={"message": "hi"}) == (403, "user_disabled")
    assert (await stack.http.get(link)).status_code == 404
    users = (await boss.get("/v1/users"))["items"]
    assert {user["id"]: user["disabled"] for user in users} == {"ada": False, "boss": False, "leaver": True}

    await operator.delete("/v1/orgs/umbrella")
    for user in (boss, ada, leaver):
        assert await user.refusal("GET", "/v1/me") == (401, "invalid_key")
    assert await operator.refusal("GET", "/v1/orgs/umbrella") == (404, "not_found")
    rows = await all_rows(stack)
    assert {table for table, row in rows if "umbrella" in row or "Be kind." in row} == {"audit_log"}
    actions = {entry["action"] for entry in (await operator.get("/v1/audit", org="umbrella"))["items"]}
    assert actions >= {
        "org.create",
        "key.create_admin",
        "key.create",
        "agent.publish",
        "user.disable",
        "org.erase",
    }
