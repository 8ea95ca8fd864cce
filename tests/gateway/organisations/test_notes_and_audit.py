"""The notes in @org/ and common/, and the audit log."""

import json
from uuid import uuid4

import pytest
from prometheus_client import REGISTRY

from tests.anabranch.running import Shell
from tests.gateway.notes.helpers import found, indexed, put, revisions, url_of
from tests.gateway.notes.test_tools import called


@pytest.fixture
def member(stack, org):
    return stack.user("ada", org=org)


async def paths(user, **params):
    return [note["path"] for note in (await user.get("/v1/notes", **params))["items"]]


async def log(user, **params):
    entries = (await user.get("/v1/audit", **params))["items"]
    return [(entry["actor"], entry["action"], entry["target"]) for entry in entries]


async def test_members_read_what_their_admins_write(member, admin, model):
    await indexed(admin, {"@org/leave.md": "Thirty days of leave.", "mine.md": "My own leave."})
    assert await paths(member) == await found(member, "leave") == ["@org/leave.md"]
    for tool, arguments in (("read_note", {"path": "@org/leave.md"}), ("search_notes", {"query": "leave"})):
        assert "Thirty days" in (await called(member, model, tool, **arguments))["content"]
    assert (await called(member, model, "list_notes"))["content"] == "@org/leave.md"

    (revision,) = await revisions(member, "@org/leave.md")
    restore = ("POST", f"/v1/note-revisions/{revision['id']}/restore")
    for method, url in (("PUT", url_of("@org/new.md")), ("DELETE", url_of("@org/leave.md")), restore):
        assert await member.refusal(method, url) == (403, "forbidden")
    # What many people read is not the agent's to change, even in an admin's turn.
    assert (await called(admin, model, "delete_note", path="@org/leave.md"))["is_error"]

    await admin.delete(url_of("@org/leave.md"))
    assert (await paths(admin, deleted=True), await paths(member, deleted=True)) == (["@org/leave.md"], [])


async def test_common_notes_are_the_operators_to_write(operator, admin, member):
    await put(operator, "common/terms.md", "terms")
    assert await paths(member) == ["common/terms.md"]
    assert await admin.refusal("PUT", url_of("common/terms.md")) == (403, "forbidden")
    await operator.delete(url_of("common/terms.md"))
    assert await paths(admin, deleted=True) == []
    assert (await log(operator))[0] == ("root", "note.delete", "common/terms.md")


async def test_outside_an_organisation_a_folder_named_org_is_the_users_own(stack, user, operator, model):
    await indexed(user, {"@org/plan.md": "my walrus"})
    assert await found(user, "walrus") == ["@org/plan.md"]
    assert await paths(stack.user()) == await paths(operator) == []
    assert not (await called(user, model, "edit_note", path="@org/plan.md", old="", new="more"))["is_error"]


async def test_a_purge_reaches_the_members_chats_and_no_others(stack, member, admin, model):
    elsewhere = stack.user("ada", admin=True, org=uuid4().hex)
    for writer, reader in ((admin, member), (elsewhere, elsewhere)):
        await put(writer, "@org/a.md", "narwhal")
        await called(reader, model, "read_note", path="@org/a.md")
    await admin.delete(url_of("@org/a.md"), purge=True)
    for reader, has_it in ((member, False), (elsewhere, True)):
        (chat,) = (await reader.get("/v1/chats"))["items"]
        assert ("narwhal" in str(await reader.texts(chat["id"]))) == has_it


async def test_an_admins_sync_of_their_own_folder_prunes_no_shared_note(admin, tmp_path):
    await put(admin, "@org/leave.md", "leave")
    await put(admin, "old.md", "old")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/new.md").write_text("new")
    shell = Shell(tmp_path, ANABRANCH_URL=admin.url, ANABRANCH_API_KEY=admin.token)
    done = await shell.call("notes", "sync", "notes", "--prune")
    assert (done.returncode, await paths(admin)) == (0, ["@org/leave.md", "new.md"]), done.stderr


async def test_an_editor_is_shown_by_name(member):
    edited = await member.edit((await member.ask("one")).question_id, "two")
    assert (await member.messages(edited.chat_id))[0]["editor_id"] == "ada"


async def test_the_log_has_an_admins_changes_to_shared_notes_and_no_text(admin, member, operator, org):
    for text in ("first walrus", "second walrus", "second walrus"):
        await put(admin, "@org/narwhal.md", text)
    await put(admin, "private.md", "not shared")
    await admin.delete(url_of("@org/narwhal.md"))
    await admin.post(f"/v1/note-revisions/{(await revisions(admin, '@org/narwhal.md'))[-1]['id']}/restore")
    stale = {"If-Match": "1"}
    assert (await admin.request("DELETE", url_of("@org/narwhal.md"), stale)).status_code == 412

    actions = ["note.restore", "note.delete", "note.write", "note.write"]
    assert await log(admin) == [("boss", action, "@org/narwhal.md") for action in actions]
    assert await log(operator, org=org) == await log(admin)
    first = await admin.get("/v1/audit", limit=3)
    assert await log(admin, cursor=first["next_cursor"]) == [("boss", "note.write", "@org/narwhal.md")]
    assert await member.refusal("GET", "/v1/audit") == (403, "admin_only")

    await admin.delete(url_of("@org/narwhal.md"), purge=True)
    assert len(await log(admin, action="note.purge")) == 1
    assert "narwhal" not in json.dumps(await log(admin))


async def test_the_log_has_keys_and_erasures(stack, admin, operator, org, tmp_path):
    shell = Shell(tmp_path, ANABRANCH_DATABASE_URL=stack.settings.database_url)
    key = (await shell.call("keys", "create", "ada", "--org", org)).stdout.strip()
    *_, listed = (await shell.call("keys", "list")).stdout.splitlines()
    assert listed.endswith(f"ada  in {org}")
    await shell.call("keys", "revoke", key)
    await admin.delete("/v1/users/ada")
    await stack.user("eve", org=org).get("/v1/me")
    await operator.delete("/v1/users/eve", org=org)

    named = f"{listed.split()[0]} for ada"
    assert await log(admin) == [
        ("root", "user.erase", "eve"),
        ("boss", "user.erase", "ada"),
        (None, "key.revoke", named),
        (None, "key.create", named),
    ]
    assert [entry["actor_org"] for entry in (await admin.get("/v1/audit"))["items"]] == [
        None,
        org,
        None,
        None,
    ]
    assert REGISTRY.get_sample_value("anabranch_audited_acts_total", {"action": "user.erase"}) >= 2


async def test_an_act_that_cannot_be_recorded_does_not_happen(stack, admin, member, org):
    await member.ask("stays")
    await stack.sql.execute(f"ALTER TABLE audit_log ADD CONSTRAINT refuse CHECK (org <> '{org}')")
    for method, url in (("PUT", url_of("@org/a.md")), ("DELETE", "/v1/users/ada")):
        assert (await admin.request(method, url, {"Connection": "close"})).status_code == 500
    await stack.sql.execute("ALTER TABLE audit_log DROP CONSTRAINT refuse")
    assert await paths(admin) == []
    assert (await member.get("/v1/chats"))["items"]
