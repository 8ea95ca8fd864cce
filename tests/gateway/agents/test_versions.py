"""An organisation's agents through the API: versions, drafts, rollback, deletion and reports."""

import asyncio
from uuid import uuid4

import pytest
from structlog.testing import capture_logs

from agent_worker.agent.prompts import DEFAULT_SYSTEM_PROMPT
from agent_worker.tools.read_attachment import TOOL_NAME
from agent_worker.tools.toolbox import BUILT_IN
from gateway.auth.keys import create_key
from shared.tool_patterns import ATTACHMENT_TOOL, BUILT_IN_NAMES
from tests.anabranch.running import Shell
from tests.gateway.agents.helpers import SETTINGS, prompts, put_agent
from tests.support.client import Client
from tests.support.proxy import Link
from tests.support.statements import statements_of
from tests.support.waiting import eventually


async def test_a_version_is_published_rolled_back_and_seen_by_its_organisation_alone(
    stack, admin, user, model
):
    chat_id = (await user.ask("before", agent="support")).chat_id
    for version, prompt in enumerate(["[good]", "[bad]"], 1):
        assert await put_agent(admin, "support", prompt=prompt) == version
        await user.ask("hi", chat_id=chat_id)
    await admin.post("/v1/agents/support/publish", version=1)
    turn = await user.ask("hi", chat_id=chat_id)
    await stack.user(org="other").ask("hi", agent="support")
    await stack.user().ask("hi", agent="support")
    file, good, bad = ["support"], ["support", "good"], ["support", "bad"]
    assert [*map(prompts, model.requests)] == [file, good, bad, good, file, file]

    answers = [each for each in await user.messages(chat_id) if each["role"] == "assistant"]
    versions = [(each["agent_source"], each["agent_version"]) for each in answers]
    assert versions == [("file", 1), ("org", 1), ("org", 2), ("org", 1)]
    assert turn.result["agent_version"] == (await user.get(f"/v1/turns/{turn.turn_id}"))["agent_version"] == 1
    listed = await admin.get("/v1/agents/support/versions", limit=1)
    older = await admin.get("/v1/agents/support/versions", cursor=listed["next_cursor"])
    assert [
        (each["version"], each["published"], each["author"], each["definition"])
        for each in listed["items"] + older["items"]
    ] == [
        (2, False, "boss", {"base": "support", "prompt": "[bad]"}),
        (1, True, "boss", {"base": "support", "prompt": "[good]"}),
    ]
    entries = [(each["action"], each["target"]) for each in (await admin.get("/v1/audit"))["items"]]
    assert entries == [("agent.publish", f"support@{number}") for number in (1, 2, 1)]


async def test_a_prompt_follows_the_default_one_unless_the_operator_has_replaced_that(admin, user, model):
    await put_agent(admin, "desk", prompt="[desk]")
    await put_agent(admin, "vip", base="desk", prompt="[vip]")
    await put_agent(admin, "support", prompt="[own]")

    for agent in ("vip", "support"):
        await user.ask("hi", agent=agent)

    on_default, on_support = (request.system_prompt for request in model.requests)
    assert on_default.startswith(f"{DEFAULT_SYSTEM_PROMPT}\n\n[desk]\n\n[vip]\n\n")
    assert on_support.startswith("[support]\n\n[own]\n\n") and "[source: " not in on_support


async def test_the_whole_list_says_what_can_be_chosen_on_each_base(admin, user):
    await put_agent(admin, "default", tools=["read_*"], notes=["faq"])
    default = (await admin.get("/v1/agents", all=True))["items"][0]
    assert (default["bounds"]["tools"], default["bounds"]["notes"]) == (["read_note", "read_*"], ["faq/"])
    assert "write_note" in default["base_bounds"]["tools"] and default["base_bounds"]["notes"] is None
    assert (await user.get("/v1/agents"))["items"][0]["bounds"] is None


async def test_only_an_admin_changes_agents_or_names_a_draft(admin, user, model):
    await put_agent(admin, "support", prompt="[one]")
    assert await put_agent(admin, "support", prompt="[two]", draft=True) == 2
    await put_agent(admin, "new", prompt="[new]", draft=True)
    for method, path, body in [
        ("PUT", "/v1/agents/support", {}),
        ("DELETE", "/v1/agents/support", None),
        ("GET", "/v1/agents/support/versions", None),
        ("GET", "/v1/agents?all=true", None),
        ("POST", "/v1/agents/support/publish", {"version": 2}),
        ("POST", "/v1/turns", {"message": "hi", "agent": "support@2"}),
        (
            "POST",
            "/v1/chat/completions",
            {"messages": [{"role": "user", "content": "hi"}], "model": "support@2"},
        ),
    ]:
        assert await user.refusal(method, path, json=body) == (403, "admin_only")
    for caller, name in [(user, "new"), (user, "new@1"), (admin, "support@3"), (admin, "support@x")]:
        assert (await caller.refusal("POST", "/v1/turns", json={"message": "hi", "agent": name}))[0] == 404

    await user.ask("hi", agent="support@1")
    tried = await admin.ask("hi", agent="support@2")
    await admin.ask("hi", chat_id=tried.chat_id)
    await admin.ask("hi", agent="new@1")
    assert [prompts(each)[-1] for each in model.requests] == ["one", "two", "one", "new"]
    assert tried.result["agent_version"] == 2


async def test_a_new_agent_is_a_model_to_openai_clients_and_guards_the_chats_prompt(new_stack, model):
    stack = await new_stack(jwt_org_claim="org_id")
    admin, user = stack.user(admin=True, org="acme"), stack.user(org="acme")
    await user.post("/v1/chats", system="Mine.")
    for name, path, body in [
        ("a", "/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]}),
        ("b", "/v1/responses", {"input": "hi"}),
    ]:
        await put_agent(admin, name, prompt=f"[{name}]")
        await user.post(path, model=name, **body)
    assert [*map(prompts, model.requests)] == [["a"], ["b"]]
    assert await user.refusal("POST", "/v1/chats", json={"system": "Mine."}) == (403, "admin_only")


async def test_if_match_lets_one_of_several_changes_through(admin):
    async def put(prompt, version, **params):
        headers = {"If-Match": version}
        response = await admin.request("PUT", "/v1/agents/a", headers, json={"prompt": prompt}, params=params)
        return response.status_code

    assert [await put("x", "1"), await put("x", "0"), await put("y", "0")] == [412, 200, 412]
    assert sorted(await asyncio.gather(*(put(str(each), '"1"') for each in range(4)))) == [200, 412, 412, 412]
    assert [await put("draft", "2", draft=True), await put("next", "3")] == [200, 200]
    await admin.post("/v1/agents/a/publish", version=1)
    assert await put("unaware of the rollback", "4") == 412


async def test_a_deleted_agents_chats_go_on_with_its_base(admin, user, model):
    await put_agent(admin, "desk", base="support", prompt="[desk]")
    await put_agent(admin, "vip", base="desk", prompt="[vip]")
    asked, unasked = (
        (await user.ask("hi", agent="vip")).chat_id,
        (await user.post("/v1/chats", agent="vip"))["id"],
    )
    assert await admin.refusal("DELETE", "/v1/agents/desk") == (409, "agent_in_use")
    await admin.delete("/v1/agents/vip")
    await user.ask("hi", chat_id=asked)
    await admin.delete("/v1/agents/desk")
    await user.ask("hi", chat_id=unasked)
    assert [*map(prompts, model.requests)] == [["support", "desk", "vip"], ["support", "desk"], ["support"]]
    assert (await user.messages(asked))[1]["agent"] == "vip"
    for name in ("vip", "support"):
        assert await admin.refusal("DELETE", f"/v1/agents/{name}") == (404, "not_found")
    assert (await admin.refusal("POST", "/v1/agents/vip/publish", json={"version": 1}))[1] == "invalid_base"
    assert await put_agent(admin, "vip") == 2


@pytest.mark.parametrize(
    ("definition", "refusal"),
    [
        ({"tools": ["web_search"]}, (422, "beyond_base")),
        ({"tools": ["*"]}, (422, "beyond_base")),
        ({"notes": ["helpers"]}, (422, "beyond_base")),
        ({"models": ["scripted"]}, (422, "beyond_base")),
        ({"model": "scripted"}, (422, "beyond_base")),
        ({"run_unasked": ["delete_note"]}, (422, "beyond_base")),
        ({"handoffs": ["default"]}, (422, "beyond_base")),
        ({"handoffs": ["nobody"]}, (422, "beyond_base")),
        ({"base": "secret"}, (422, "invalid_base")),
        ({"models": ["mini"], "model": "large"}, (422, "invalid_request")),
        ({"search_first": True}, (422, "invalid_request")),
        ({"orgs": ["elsewhere"]}, (422, "invalid_request")),
        ({"ask_before": ["delete_nots"]}, (422, "invalid_request")),
        ({"promt": "typo"}, (422, "invalid_request")),
        ({"prompt": "x" * 200_000}, (413, "too_large")),
        ({"ask_before": [f"{number}*" for number in range(17)]}, (413, "too_large")),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_definition_that_is_wrong_or_wider_than_its_base_stores_nothing(admin, definition, refusal):
    for draft in (False, True):
        options = {"json": definition, "params": {"draft": draft}}
        assert await admin.refusal("PUT", "/v1/agents/support", **options) == refusal
    assert await admin.refusal("GET", "/v1/agents/support/versions") == (404, "not_found")


def test_a_gateway_knows_the_names_of_the_built_in_tools():
    assert {*BUILT_IN_NAMES, ATTACHMENT_TOOL} == {*(tool.name for tool in BUILT_IN), TOOL_NAME}


async def test_bases_form_no_cycle_and_the_limits_hold(new_stack):
    limits = {"max_agent_bases": 2, "max_org_agents": 3, "max_agent_versions": 4}
    admin = (await new_stack(workers=0, **SETTINGS, **limits)).user(admin=True, org="acme")

    async def refusal(name, **definition):
        return (await admin.refusal("PUT", f"/v1/agents/{name}", json=definition))[1]

    for name, base in [("a", "default"), ("b", "a"), ("c", "default")]:
        await put_agent(admin, name, base=base)
    for name, base in [("a", "b"), ("c", "b"), ("a", "c")]:
        assert await refusal(name, base=base) == "invalid_base"
    assert await refusal("d") == "too_many_agents"
    await put_agent(admin, "c", prompt="4")
    assert await refusal("c", prompt="5") == "too_many_versions"


async def test_usage_and_feedback_are_grouped_by_version(admin, user):
    for prompt, ratings in [(None, ["up"]), ("[one]", ["up", "up"]), ("[two]", ["down", "down", "up"])]:
        if prompt:
            await put_agent(admin, "support", prompt=prompt)
        for rating in ratings:
            turn = await user.ask("hi", agent="support")
            await user.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": rating})

    async def groups(path, *figures, **params):
        found, params = [], params | {"group_by": "agent_version", "limit": 2}
        for _ in range(2):
            page = await admin.get(path, **params)
            found += [(*each["keys"].values(), *map(each.get, figures)) for each in page["items"]]
            params["cursor"] = page["next_cursor"]
        return found

    file, one, two = (1, "support", "file"), (1, "support", "org"), (2, "support", "org")
    assert await groups("/v1/usage", "calls", all=True) == [(*file, 1), (*one, 2), (*two, 3)]
    assert await groups("/v1/feedback", "up", "down") == [(*file, 1, 0), (*one, 2, 0), (*two, 1, 2)]
    assert [
        each["agent_version"] for each in (await admin.get("/v1/feedback", agent_version=2))["items"]
    ] == [2] * 3
    sheet = await admin.request("GET", "/v1/feedback", params={"group_by": "agent", "format": "csv"})
    assert sheet.text.lstrip("\ufeff").split() == ["agent,up,down", '"support",4,2']


@pytest.mark.parametrize("fault", ["down", "wiped"])
async def test_every_gateway_has_a_version_as_soon_as_it_is_published_whatever_redis_does(
    new_stack, model, fault
):
    stack = await new_stack(gateways=0, **SETTINGS)
    async with Link(stack.settings.redis_url) as link:
        for _ in range(2):
            await stack.add_gateway(redis_url=link.url)
        admin = stack.user(admin=True, org="acme")
        for version in (1, 2):
            await put_agent(admin, "support", prompt=f"[{version}]")
            for gateway in stack.gateways:
                turn = await admin.at(gateway.url).post(
                    "/v1/turns", message="hi", agent="support", stream=False
                )
                assert turn["agent_version"] == version
            link.cut() if fault == "down" else await stack.redis.flushdb()
        done = await admin.get(f"/v1/turns/{turn['id']}", wait=20)
        assert (done["status"], done["result"]["agent_version"]) == ("done", 2)
        link.mend()


async def test_a_turn_with_an_organisations_agent_takes_one_statement(stack, admin, user, model):
    await put_agent(admin, "support", prompt="A long prompt. " * 100, tools=["*_note"])
    await user.ask("This loads the catalogue, and tells the worker the size of the tools.", agent="support")
    known = "SELECT count(*) FROM workers, jsonb_object_keys(preamble_tokens) key WHERE key LIKE $1"
    key = await stack.sql.fetchval(
        "SELECT spec -> 'pins' -> 0 ->> 'preamble_key' FROM turns ORDER BY created_at DESC"
    )
    await eventually(lambda: stack.sql.fetchval(known, key))
    with statements_of(request_id := uuid4().hex, model) as statements:
        await user.ask("hi", {"X-Request-Id": request_id}, agent="support")
    assert statements == ["accept_turn"]


async def test_an_organisation_that_is_erased_and_made_again_has_none_of_its_old_agents(
    stack, org, admin, user, model
):
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        operator = Client(stack.http, admin.url, "root", await create_key(conn, "root", admin=True))
    for prompt in ("old", "new"):
        reply = await operator.call(
            "PUT", "/v1/agents/a", params={"org": org}, json={"prompt": f"[{prompt}]"}
        )
        assert reply["version"] == 1
        await user.ask("hi", agent="a")
        await operator.delete(f"/v1/orgs/{org}")
    assert (await user.refusal("POST", "/v1/turns", json={"message": "hi", "agent": "a"}))[0] == 404

    # Without `org`, the operator's agent is for the users who are in no organisation.
    await put_agent(operator, "a", prompt="[no organisation]")
    await stack.user().ask("hi", agent="a")
    assert (await user.refusal("POST", "/v1/turns", json={"message": "hi", "agent": "a"}))[0] == 404
    assert [*map(prompts, model.requests)] == [["old"], ["new"], ["no organisation"]]


async def test_the_command_publishes_a_file_once(admin, tmp_path):
    shell = Shell(tmp_path, ANABRANCH_URL=admin.url, ANABRANCH_API_KEY=admin.token)
    file = tmp_path / "agents.toml"
    text = """
        [agents.vip]
        base = "desk"
        [agents.desk]
        prompt = "Ça va?"
        handoffs = ["sales"]
        [agents.sales]
        handoffs = ["desk"]
    """

    async def run(*arguments):
        # The gateway's log would be captured with the command's output.
        with capture_logs():
            done = await shell.call("agents", *arguments)
        return done.returncode, sorted(
            " ".join(line.split()) for line in (done.stdout + done.stderr).splitlines()
        )

    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    names = ["desk@2", "sales@1", "vip@1"]
    assert await run("apply", file) == (0, [f"{each} published" for each in names])
    assert await run("apply", file) == (0, [f"{each} unchanged" for each in names])
    file.write_text(text.replace("Ça va?", "Hello."), encoding="utf-8")
    assert "desk@3 draft" in (await run("apply", file, "--draft"))[1]
    assert {"desk 2 org default 3", "support 1 file - -"} <= set((await run("list"))[1])
    assert await run("publish", "desk", 3) == (0, ["desk@3 published"])

    for wrong, told in [
        ('[agents.support]\ntools = ["web_search"]', "support: `tools`: web_search is beyond"),
        ('[agent.a]\nprompt = "x"', "must hold only [agents.NAME] tables"),
        ("[agents.a]\nprompt = 2027-01-01", "agents.a.prompt"),
        ('[agents.a]\nbase = "b"\n[agents.b]\nbase = "a"', "based on each other"),
        ("prompt: yaml", "is not TOML"),
    ]:
        file.write_text(wrong, encoding="utf-8")
        code, [line] = await run("apply", file)
        assert (code, told in line) == (1, True), line
