"""A sub-agent's chat is in no list, and goes wherever its parent goes."""

import io
from uuid import uuid4
from zipfile import ZipFile

import pytest

from agent_worker.purge import purge_bin
from agent_worker.retention import erase_idle_chats
from anabranch.testing.steps import Call
from tests.agent_worker.portability.helpers import exported, imported, zipped
from tests.agent_worker.sub_agents.helpers import ask, play
from tests.gateway.protocols.clients import traces_of


@pytest.fixture
def user(stack):
    return stack.user(org=uuid4().hex)


@pytest.fixture
async def family(user, model):
    """A finished turn, with its `child`, and a `secret` that only the child's chat holds."""
    secret = uuid4().hex
    play(model, go=[ask("otters")], otters=[Call("read_note", {"path": secret}), "Found."])
    turn = await user.ask("go", agent="lead")
    turn.secret, turn.child = secret, await user.get(f"/v1/turns/{turn.of('tool_call_start')[0]['turn_id']}")
    return turn


async def listed(user, **params):
    return [chat["id"] for chat in (await user.get("/v1/chats", **params))["items"]]


async def can_read_child(user, family):
    paths = f"/v1/turns/{family.child['id']}", f"/v1/chats/{family.child['chat_id']}/messages"
    [status] = {(await user.request("GET", path)).status_code for path in paths}
    return status == 200


async def test_it_can_be_read_but_is_not_listed_found_or_changed(stack, user, family):
    chat_id = family.child["chat_id"]
    assert (await listed(user), await listed(user, q="otters")) == ([family.chat_id], [])
    assert (await can_read_child(user, family), await can_read_child(stack.user(), family)) == (True, False)
    assert await user.refusal("POST", "/v1/turns", json={"message": "x", "chat_id": chat_id}) == (
        404,
        "not_found",
    )
    assert await user.refusal("DELETE", f"/v1/chats/{chat_id}") == (404, "not_found")


@pytest.mark.parametrize("kind", ["chats", "messages"])
async def test_it_is_deleted_restored_and_purged_with_its_parent(stack, user, family, kind):
    path = f"/v1/{kind}/{family.chat_id if kind == 'chats' else family.answer_id}"
    await user.delete(path)
    assert not await can_read_child(user, family)
    assert family.child["chat_id"] not in await listed(user, deleted=True)
    await user.post(f"{path}/restore")
    assert await can_read_child(user, family)

    await user.delete(path)
    await purge_bin(stack.workers[0].app.state.context.backends.db, bin_days=0)
    assert not await stack.sql.fetch("SELECT FROM chats WHERE uid = $1", family.child["chat_id"])


@pytest.mark.parametrize("way", ["purge", "erasure"])
async def test_nothing_of_it_outlasts_a_purge_or_an_erasure(stack, user, family, way):
    assert "chat_messages" in await traces_of(stack, family.secret)
    if way == "purge":
        await user.delete(f"/v1/chats/{family.chat_id}", purge=True)
    else:
        org = (await user.get("/v1/me"))["org"]
        await stack.user(admin=True, org=org).delete(f"/v1/users/{user.id}")
    assert await traces_of(stack, family.secret) == []


async def test_retention_goes_by_the_parents_idleness(stack, user, family):
    await stack.sql.execute(
        "UPDATE orgs SET retention_days = 1 WHERE org = $1", (await user.get("/v1/me"))["org"]
    )
    for chat_id, is_kept in ((family.child["chat_id"], True), (family.chat_id, False)):
        await stack.sql.execute("UPDATE chats SET updated_at = '2000-01-01' WHERE uid = $1", chat_id)
        await erase_idle_chats(stack.workers[0].app.state.context.backends, 10)
        assert bool(await traces_of(stack, family.secret)) == is_kept


async def test_it_is_exported_and_imported_with_its_parent(stack, user, family):
    archive, other = ZipFile(io.BytesIO(await exported(user))), stack.user()
    repacked = zipped({name: archive.read(name) for name in reversed(archive.namelist())})
    await user.delete(f"/v1/chats/{family.chat_id}", purge=True)

    first, again = await imported(other, repacked), await imported(other, await exported(other))

    assert (first["counts"]["chats"], first["skipped"], again["counts"]["messages"]) == (1, [], 0)
    [chat_id] = await listed(other)
    assert "chat_messages" in await traces_of(stack, family.secret)
    await other.delete(f"/v1/chats/{chat_id}", purge=True)
    assert "chat_messages" not in await traces_of(stack, family.secret)
