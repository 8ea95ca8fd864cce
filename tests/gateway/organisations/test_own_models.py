"""Models that an organisation adds with its own key, and the operator's models that only some may use."""

import io
from uuid import uuid4

import pytest
from prometheus_client import REGISTRY
from pydantic import SecretStr

from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call, Refuse
from shared.org_models import listed_prefix
from tests.anabranch.running import Shell
from tests.gateway.support.helpers import replayed
from tests.support.stack import Stack, stack_settings

KEY = "sk-the-key-of-a-tenant"
PRICES = {"prompt": 1000, "completion": 1000}


@pytest.fixture(scope="module")
async def running_provider():
    async with ScriptedModel() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    """The tenants' provider. `model` is the operator's."""
    running_provider.clear()
    return running_provider


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, running_provider):
    models = {
        "scripted": {"prices": PRICES, "headers": {"x-operator": "secret"}, "fallbacks": ["reserved"]},
        "reserved": {"prices": PRICES, "orgs": ["vip"]},
        "unpriced": {},
    }
    agents = {
        "default": {"handoffs": ["expert", "either"]},
        "expert": {"models": ["reserved"]},
        "either": {"models": ["reserved", "unpriced"]},
    }
    settings = await new_settings(
        **stack_settings(scripted_model),
        models=models,
        agents=agents,
        jwt_org_claim="org_id",
        credentials_key="k" * 32,
        org_model_urls=[running_provider.url, scripted_model.url],
        max_org_models=2,
        model_retries=0,
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def admin(stack):
    return new_admin(stack)


def new_admin(stack):
    admin = stack.user("boss", admin=True, org=(org := uuid4().hex))
    admin.org = org
    return admin


async def add(admin, provider, name="own", **fields):
    return await admin.call(
        "PUT", f"/v1/models/{name}", json={"base_url": provider.url, "api_key": KEY, **fields}
    )


async def names(user):
    return [each["id"] for each in (await user.get("/v1/models"))["items"]]


def called(server):
    return [request.body["model"] for request in server.requests]


async def test_admins_alone_read_an_own_models_definition_and_never_its_key(stack, admin, provider):
    await add(admin, provider, id="large-1")
    listed = await admin.get("/v1/models", all=True)
    assert listed["items"][-1]["definition"] == {"id": "large-1", "base_url": provider.url}
    member, outsider = stack.user(org=admin.org), new_admin(stack)
    assert (await member.get("/v1/models"))["items"][-1]["definition"] is None
    assert await member.refusal("GET", "/v1/models?all=true") == (403, "admin_only")
    assert await outsider.refusal("GET", f"/v1/models?all=true&org={admin.org}") == (403, "operator_only")


async def test_a_model_is_added_used_given_a_new_key_and_removed(stack, admin, provider, model):
    member, outsider = stack.user(org=admin.org), new_admin(stack)
    added = await add(admin, provider, id="large-1", api_key=f" {KEY}\n")
    assert added == {
        "name": "own",
        "id": "large-1",
        "base_url": provider.url,
        "api": "chat",
        "context_window": 128_000,
    }
    assert (await member.get("/v1/models"))["items"][-1]["own"] is True

    first = await member.ask("Hi", model="own")
    await add(admin, provider, id="large-2", api_key=None)
    await member.ask("Again", chat_id=first.chat_id)
    await add(admin, provider, id="large-2", api_key=f"{KEY}-2")
    await member.ask("Again", chat_id=first.chat_id)
    assert (await member.get(f"/v1/chats/{first.chat_id}/memory", model="own"))["used"]
    assert [(each.body["model"], each.headers["authorization"]) for each in provider.requests] == [
        ("large-1", f"Bearer {KEY}"),
        ("large-2", f"Bearer {KEY}"),
        ("large-2", f"Bearer {KEY}-2"),
    ]

    assert "own" not in await names(outsider)
    naming_it = {"message": "Hi", "model": "own"}
    assert await outsider.refusal("POST", "/v1/turns", json=naming_it) == (422, "unknown_model")
    assert await outsider.refusal("DELETE", "/v1/models/own") == (404, "not_found")
    assert await member.refusal("DELETE", "/v1/models/own") == (403, "admin_only")

    await admin.delete("/v1/models/own")
    assert await member.refusal("POST", "/v1/turns", json=naming_it) == (422, "unknown_model")
    await member.ask("And now?", chat_id=first.chat_id)
    assert called(model) == ["scripted"]
    actions = [each["action"] for each in (await admin.get("/v1/audit"))["items"]]
    assert actions == ["model.delete", *["model.set"] * 3]


async def test_a_replay_runs_on_the_model_with_its_key(admin, provider, model):
    turn = await admin.ask("Hi")
    await add(admin, provider, prices=PRICES)
    [line] = await replayed(admin, [turn], model="own")
    assert (line["new"]["status"], line["new"]["model"], called(model)) == ("done", "own", ["scripted"])
    assert [each.headers["authorization"] for each in provider.requests] == [f"Bearer {KEY}"]
    usage = (await admin.get("/v1/usage", group_by="model_source"))["items"]
    assert {each["key"]: each["cost"] for each in usage}["org"] == pytest.approx(line["new"]["cost"])


async def test_an_agent_runs_on_the_model_and_keeps_it_from_being_removed(stack, admin, provider):
    await add(admin, provider)
    await admin.call("PUT", "/v1/agents/default", json={"model": "own"})
    await stack.user(org=admin.org).ask("Hi")
    assert called(provider) == ["own"]
    assert await admin.refusal("DELETE", "/v1/models/own") == (409, "model_in_use")


async def test_a_model_at_the_operator_s_own_url_gets_nothing_of_the_operator_s(admin, model):
    await add(admin, model, id="scripted", extra_body={"note": "${PATH}"})
    await admin.ask("Hi", model="own")
    [request] = model.requests
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert ("x-operator" in request.headers, request.body["note"]) == (False, "${PATH}")


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"api_key": None}, (422, "api_key_required")),
        ({"api_key": "${OPENAI_API_KEY}"}, (422, "invalid_request")),
        ({"api_key": f"{KEY}\r\nhost: x"}, (422, "invalid_request")),
        ({"headers": {"x": "y"}}, (422, "invalid_request")),
        ({"orgs": ["other"]}, (422, "invalid_request")),
        ({"prices": {"prompt": -1, "completion": 0}}, (422, "invalid_request")),
        ({"prices": {"prompt": 1e308, "completion": 0}}, (422, "invalid_request")),
        ({"context_window": 2**40}, (422, "invalid_request")),
        ({"fallbacks": ["scripted"]}, (422, "unknown_model")),
        ({"fallbacks": ["own"]}, (422, "unknown_model")),
        ({"extra_body": {"x": "y" * 9000}}, (413, "too_large")),
    ],
)
async def test_a_bad_definition_is_refused(admin, provider, fields, refusal):
    body = {"base_url": provider.url, "api_key": KEY} | fields
    assert await admin.refusal("PUT", "/v1/models/own", json=body) == refusal
    assert "own" not in await names(admin)


async def test_names_and_the_number_of_models_are_limited(admin, provider):
    body = {"base_url": provider.url, "api_key": KEY}
    for name in ("scripted", "offline"):
        assert await admin.refusal("PUT", f"/v1/models/{name}", json=body) == (409, "name_taken")
    for name in ("one", "two", "two"):
        await add(admin, provider, name)
    assert await admin.refusal("PUT", "/v1/models/three", json=body) == (409, "model_limit")


async def test_a_url_that_only_looks_listed_is_refused(admin, provider):
    host = provider.url.removeprefix("http://").removesuffix("/v1")
    for url in (
        f"http://{host}",
        f"https://{host}/v1",
        f"http://{host}/v10",
        f"http://{host}/v1/..",
        f"http://{host}/v1/%2e%2e/x",
        f"http://{host}/v1/..;/x",
        f"http://{host}/v1\\..\\x",
        f"http://{host}/v1/.\t./x",
        f"http://{host}/v1#x",
        f"http://{host}/v1?x",
        f"http://:x@{host}/v1",
    ):
        status, _ = await admin.refusal("PUT", "/v1/models/own", json={"base_url": url, "api_key": KEY})
        assert status == 422, url
    assert provider.requests == []


@pytest.mark.parametrize(
    ("url", "is_listed"),
    [
        ("https://api.example", True),
        ("https://API.example:443/openai/v1", True),
        ("https://api.example.org.example/v1", False),
        ("https://api.example@other.example/v1", False),
        ("https://api.example\\@other.example/v1", False),
        ("https://x.api.example/v1", False),
        ("https://api.example:8443/v1", False),
        ("http://api.example:443/v1", False),
    ],
)
def test_urls_are_compared_by_their_parts(url, is_listed):
    assert bool(listed_prefix(url, ["https://api.example"])) == is_listed


async def test_a_stored_key_cannot_be_sent_to_another_url(stack, admin, provider, model):
    await add(admin, provider)
    moved = {"base_url": model.url}
    assert await admin.refusal("PUT", "/v1/models/own", json=moved) == (422, "api_key_required")

    moving = "UPDATE org_models SET definition = jsonb_build_object('base_url', $1::text) WHERE owner = $2"
    await stack.sql.execute(moving, model.url, f"{admin.org}\x1f")
    assert (await admin.ask("Hi", model="own")).last["code"] == "unreadable_credentials"
    assert model.requests == []


async def test_a_redirect_is_not_followed(admin, provider, model):
    await add(admin, provider)
    provider.script(Refuse(307, "Moved.", headers={"location": f"{model.url}/chat/completions"}))
    assert (await admin.ask("Hi", model="own")).last["code"] == "model_not_found"
    assert model.requests == []


async def test_a_refused_key_is_the_admin_s_to_mend(admin, provider):
    await add(admin, provider)
    provider.script(Refuse(401, "No."))
    error = (await admin.ask("Hi", model="own")).last
    assert (error["code"], error.get("setting")) == ("model_auth", None)
    assert "admin" in error["message"] and "operator" not in error["message"]


async def test_the_url_is_checked_again_at_use_and_storing_needs_a_credentials_key(new_stack, provider):
    stack = await new_stack(
        workers=0, jwt_org_claim="org_id", org_model_urls=[provider.url], credentials_key="k" * 32
    )
    await stack.add_worker(org_model_urls=[], credentials_key=SecretStr("k" * 32))
    await add(admin := new_admin(stack), provider)
    assert (await admin.ask("Hi", model="own")).last["code"] == "model_url_not_allowed"
    assert provider.requests == []

    keyless = admin.at((await stack.add_gateway(credentials_key=None)).url)
    body = {"base_url": provider.url, "api_key": KEY}
    assert await keyless.refusal("PUT", "/v1/models/own", json=body) == (409, "no_credentials_key")


async def test_one_organisation_s_outage_leaves_another_s_model_of_that_name(new_stack, provider):
    async with ScriptedModel() as gone:
        pass
    urls = [provider.url, gone.url]
    stack = await new_stack(jwt_org_claim="org_id", org_model_urls=urls, credentials_key="k" * 32)
    unlucky, lucky = new_admin(stack), new_admin(stack)
    for admin, server in ((unlucky, gone), (lucky, provider)):
        await add(admin, provider, "spare")
        await add(admin, server, fallbacks=["spare"])
        await admin.ask("Hi", model="own")
    assert called(provider) == ["spare", "own"]


async def test_all_own_models_share_one_label_and_add_to_no_cost_metric(stack, admin, provider):
    def costs():
        found = (sample for metric in REGISTRY.collect() for sample in metric.samples)
        return sum(sample.value for sample in found if sample.name.endswith("cost_total"))

    def tokens(label):
        return REGISTRY.get_sample_value("anabranch_tokens_total", {"model": label, "kind": "prompt"})

    await add(admin, provider, "label-two")
    await add(admin, provider, "label-one", prices=PRICES, fallbacks=["label-two"])
    before = costs(), tokens("(own)")
    await admin.ask("Hi", model="label-one")
    provider.script(Refuse(503, "Down."))
    await admin.ask("Hi", model="label-one")

    assert costs() == before[0] and tokens("(own)") > before[1]
    assert "label-" not in str([metric.samples for metric in REGISTRY.collect()])
    await admin.ask("Hi", model="scripted")
    usage = (await admin.get("/v1/usage", group_by="model_source"))["items"]
    assert [(each["key"], each["calls"]) for each in usage] == [("file", 1), ("org", 3)]


async def test_its_prices_do_not_lift_a_cost_budget(stack, admin, provider, model, operator):
    await add(admin, provider, "free", prices={"prompt": 0, "completion": 0})
    # It has the name of a model that the operator has priced for others.
    await add(admin, provider, "reserved")
    limits = await operator.call("PUT", f"/v1/orgs/{admin.org}/limits", json={"cost_per_month": 0.001})
    assert limits["in_force"]["models"] == ["free", "scripted"]

    async def refusal(name):
        return await admin.refusal("POST", "/v1/turns", json={"message": "Hi", "model": name})

    assert [await refusal(name) for name in ("reserved", "unpriced")] == [(403, "model_unpriced")] * 2
    await admin.ask("Hi", model="free")
    await admin.ask("Hi", model="scripted")
    assert [await refusal(name) for name in ("scripted", "free")] == [(429, "cost_limit")] * 2


async def test_limits_may_list_only_the_models_that_the_organisation_has(stack, admin, provider):
    await add(admin, provider)
    member = stack.user("ada", org=admin.org)
    await admin.call("PUT", "/v1/users/ada/limits", json={"models": ["own"]})
    await member.ask("Hi")
    assert (await names(member), called(provider)) == (["own"], ["own"])
    reserved = {"models": ["reserved"]}
    assert await admin.refusal("PUT", "/v1/users/ada/limits", json=reserved) == (422, "unknown_model")


async def test_a_reserved_model_is_no_choice_default_fallback_or_handoff_for_others(stack, admin, model):
    for user in (admin, stack.user()):
        model.clear()
        assert await names(user) == ["scripted", "unpriced"]
        assert [each["name"] for each in (await user.get("/v1/agents"))["items"]] == ["default", "either"]
        response = await user.request("POST", "/v1/turns", json={"message": "Hi", "model": "reserved"})
        assert (response.status_code, "reserved" in response.text) == (422, False)

        await user.ask("Hi", agent="either")
        model.script(Refuse(503, "Down."), Call("transfer_to_either"))
        assert (await user.ask("Hi")).last["code"] == "model_unavailable"
        await user.ask("Hi")
        assert called(model) == ["unpriced", "scripted", "scripted", "unpriced"]
        assert "transfer_to_expert" not in str(model.requests[1].body["tools"])

    model.clear()
    vip = stack.user(org="vip")
    model.script(Refuse(503, "Down."))
    await vip.ask("Hi")
    await vip.ask("Hi", agent="either")
    assert called(model) == ["scripted", "reserved", "reserved"]


async def test_an_own_model_is_not_taken_for_the_operator_s_of_that_name(stack, admin, provider, model):
    await add(admin, provider, "reserved")
    turn = await admin.ask("Hi", model="reserved")
    assert (called(provider), turn.result["usage"]["cost"]) == (["reserved"], None)
    assert await stack.sql.fetchval("SELECT array_agg(own_model) FROM ledger WHERE org = $1", admin.org) == [
        True
    ]
    # Nor does an agent or a fallback of the operator's, which means the operator's model, go to it.
    assert "expert" not in [each["name"] for each in (await admin.get("/v1/agents"))["items"]]
    model.script(Refuse(503, "Down."))
    assert (await admin.ask("Hi")).last["code"] == "model_unavailable"


async def test_a_reserved_default_model_gives_way_for_summaries_too(new_stack, model):
    models = {"scripted": {"orgs": ["vip"]}, "common": {}}
    user = (await new_stack(models=models, jwt_org_claim="org_id", memory_tokens=400)).user(org="acme")
    model.respond = lambda body: "Fine."
    chat_id = (await user.ask("Hi")).chat_id
    turns = [await user.ask("And then? " * 40, chat_id=chat_id) for _ in range(5)]
    assert any(turn.of("memory_compacted") for turn in turns)
    assert set(called(model)) == {"common"}


async def test_a_user_with_no_model_is_told_so(new_stack):
    user = (await new_stack(workers=0, models={"scripted": {"orgs": ["vip"]}})).user()
    assert await names(user) == []
    assert await user.refusal("POST", "/v1/turns", json={"message": "Hi"}) == (409, "agent_without_model")
    chat_id = (await user.post("/v1/chats"))["id"]
    assert await user.refusal("GET", f"/v1/chats/{chat_id}/memory") == (422, "unknown_model")


async def test_the_commands(stack, admin, provider, tmp_path, monkeypatch):
    shell = Shell(tmp_path, ANABRANCH_URL=admin.url, ANABRANCH_API_KEY=admin.token)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{KEY}\n"))
    setting = "models", "set", "own", "--base-url", provider.url
    assert (await shell.call(*setting)).returncode == 0
    kept = await shell.call(*setting, "--keep-key", "--id", "large", "--options", '{"context_window": 9000}')
    assert kept.returncode == 0
    await admin.ask("Hi", model="own")
    assert (called(provider), provider.requests[0].headers["authorization"]) == (["large"], f"Bearer {KEY}")
    assert (await shell.call("models", "list")).stdout.endswith("scripted  default\nunpriced\nown  own\n")
    assert [(await shell.call("models", "delete", "own")).returncode for _ in range(2)] == [0, 1]
