"""A cost budget cannot count the calls of a model without prices, so none is made under one."""

import asyncio

import pytest

from anabranch.testing.steps import Call, Refuse
from tests.agent_worker.agents.helpers import offered
from tests.support.stack import Stack, stack_settings

PRICES = {"prompt": 1, "completion": 1}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(
        **stack_settings(scripted_model) | {"model": "priced"},
        models={"priced": {"prices": PRICES, "fallbacks": ["unpriced"]}, "unpriced": {}},
        agents={
            "desk": {"handoffs": ["free", "expert"]},
            "free": {"models": ["unpriced"]},
            "expert": {"model": "unpriced"},
        },
        jwt_org_claim="org_id",
        model_rest_seconds=0.001,
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def user(stack, org):
    return stack.user(org=org)


@pytest.fixture
def set_budget(operator, org):
    return lambda: operator.call("PUT", f"/v1/orgs/{org}/limits", json={"cost_per_month": 100})


def called(model):
    return [request.body["model"] for request in model.requests]


async def test_a_turn_on_a_model_without_prices_is_refused_with_the_cause(user, model, set_budget):
    chat_id = (await user.ask("before", model="unpriced")).chat_id
    await set_budget()
    for options in ({"model": "unpriced"}, {"model": "unpriced", "chat_id": chat_id}, {"agent": "free"}):
        response = await user.request("POST", "/v1/turns", json={"message": "hi", **options})
        assert response.status_code == 403
        error = response.json()["error"]
        assert (error["code"], "unpriced has no prices" in error["message"]) == ("model_unpriced", True)
    await user.ask("after", chat_id=chat_id)
    assert called(model) == ["unpriced", "priced"]
    assert [each["id"] for each in (await user.get("/v1/models"))["items"]] == ["priced"]
    assert (await user.get("/v1/me"))["limits"]["models"] == ["priced"]


async def test_neither_a_fallback_nor_a_handoff_reaches_a_model_without_prices(user, model, set_budget):
    await set_budget()
    model.script(Call("transfer_to_expert"), Refuse(503, "Down."), "Back.")
    assert (await user.ask("hi", agent="desk")).answer == "Back."
    assert called(model) == ["priced"] * 3
    assert "transfer_to_free" not in offered(model.requests[0])


async def test_a_budget_that_is_set_during_a_turn_stops_its_next_call(user, model, set_budget):
    model.script(["So far", go_on := asyncio.Event(), Call("current_time")])
    async with user.start("hi", model="unpriced") as turn:
        await turn.until_answer("So far")
        await set_budget()
        go_on.set()
        await turn.finish()
    assert (turn.last.get("code"), called(model)) == ("model_unpriced", ["unpriced"])


async def test_a_budget_for_models_without_prices_cannot_be_set(operator, org, new_stack):
    both = {"cost_per_month": 1, "models": ["priced", "unpriced"]}
    assert await operator.refusal("PUT", f"/v1/orgs/{org}/limits", json=both) == (422, "model_unpriced")
    admin = (await new_stack(workers=0)).user(admin=True)
    refusal = await admin.refusal("PUT", "/v1/users/ada/limits", json={"cost_per_month": 1})
    assert refusal == (422, "model_unpriced")
