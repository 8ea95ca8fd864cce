"""The credentials key is replaced in steps, and no turn fails at any of them."""

import pytest
from pydantic import SecretStr, ValidationError

from anabranch.testing.steps import Call
from shared.settings import Settings
from tests.agent_worker.tools.personal_mcp_server import PersonalServer
from tests.anabranch.running import Shell
from tests.gateway.protocols.clients import said

OLD, NEW, OTHER = (word * 12 for word in ("old", "new", "odd"))
TOKEN, PROVIDER_KEY = "the-token-of-ada", "sk-the-key-of-acme"


def keys(current, previous=None):
    return {
        "credentials_key": SecretStr(current),
        "credentials_previous_key": previous and SecretStr(previous),
    }


async def replace_services(stack, **settings):
    for services, add in ((stack.gateways, stack.add_gateway), (stack.workers, stack.add_worker)):
        await add(**settings)
        await services.pop(0).stop()


def reencrypt(stack, folder, current, previous=""):
    variables = {"ANABRANCH_CREDENTIALS_KEY": current, "ANABRANCH_CREDENTIALS_PREVIOUS_KEY": previous}
    shell = Shell(folder, ANABRANCH_DATABASE_URL=stack.settings.database_url, **variables)
    return shell.call("credentials", "reencrypt")


@pytest.fixture
async def crm():
    async with PersonalServer({TOKEN: "ada"}).running() as server:
        yield server


@pytest.mark.slow
async def test_what_the_old_key_encrypted_works_after_it_is_dropped(new_stack, model, crm, tmp_path):
    servers = {"crm": {"url": crm.url, "credentials": "turn"}}
    stack = await new_stack(
        mcp_servers=servers, jwt_org_claim="org_id", org_model_urls=[model.url], credentials_key=OLD
    )

    def ada():
        return stack.user("ada", admin=True, org="acme")

    history, chats = [], set()

    async def check_that_all_works():
        assert (await ada().ask("Hi", model="own")).last["type"] == "turn_done"
        assert model.requests[-1].headers["authorization"] == f"Bearer {PROVIDER_KEY}"
        assert (await ada().ask("Hi", credentials={"crm": TOKEN})).last["type"] == "turn_done"
        history.append(said("user", f"number {len(history)}"))
        reply = await ada().post("/v1/chat/completions", messages=history, user="an end user")
        history.append(said("assistant", reply["choices"][0]["message"]["content"]))
        chats.add(reply["anabranch"]["chat_id"])

    await ada().call("PUT", "/v1/models/own", json={"base_url": model.url, "api_key": PROVIDER_KEY})
    model.script(Call("crm__pay"))
    async with ada().start("Pay", credentials={"crm": TOKEN}) as waiting:
        [call] = (await waiting.until("turn_waiting"))["calls"]
    await check_that_all_works()

    await replace_services(stack, **keys(OLD, NEW))
    # Halfway through the second rollout, a gateway encrypts with the new key for a worker of the first.
    await stack.add_gateway(**keys(NEW, OLD))
    await stack.gateways.pop(0).stop()
    await check_that_all_works()
    await replace_services(stack, **keys(NEW, OLD))

    mistaken = await reencrypt(stack, tmp_path, NEW, OTHER)
    assert mistaken.returncode == 1
    assert f"the model own of acme, the turn {waiting.turn_id}" in mistaken.stderr
    done = await reencrypt(stack, tmp_path, NEW, OLD)
    assert (done.returncode, done.stdout) == (
        0,
        "Encrypted the keys of 1 model(s) and the tokens of 1 turn(s).\n",
    )
    await replace_services(stack, **keys(NEW))
    await check_that_all_works()

    model.script("Paid.")
    await ada().post(f"/v1/turns/{waiting.turn_id}/resume", calls=[{"id": call["id"], "approve": True}])
    assert (await ada().replay(waiting.turn_id)).answer == "Paid."
    assert crm.calls == [("pay", "ada", TOKEN)]
    assert len(chats) == 1


def test_a_previous_key_needs_a_current_one():
    with pytest.raises(ValidationError, match="needs ANABRANCH_CREDENTIALS_KEY"):
        Settings(credentials_previous_key=OLD)
