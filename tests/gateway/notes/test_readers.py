"""Notes in @org/ that only some groups may read."""

import json
import random
import re
from functools import partial
from uuid import uuid4

import pytest

from anabranch.testing.steps import Call
from tests.agent_worker.agents.helpers import decide
from tests.anabranch.running import Shell
from tests.gateway.notes.helpers import add_indexer, found, no_tasks, put, revisions, settled, url_of
from tests.gateway.notes.test_tools import called
from tests.support.client import Client, token_for
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

GROUPS = ["hr", "legal", "CN=Sales, OU=Köln"]
NAMES = [f"note{number}" for number in range(4)]
COPIED = "Every one of these notes repeats this sentence about walruses, word for word."


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, embeddings_server, tmp_path_factory):
    settings = await new_settings(
        **stack_settings(scripted_model),
        **embeddings_server.settings,
        jwt_org_claim="org_id",
        jwt_groups_claim="groups",
        data_dir=tmp_path_factory.mktemp("data"),
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        stack.indexer = await add_indexer(stack)
        yield stack


@pytest.fixture
def person(stack):
    org = uuid4().hex

    def person(name, *groups, admin=False, org=org):
        token = token_for(name, admin, org_id=org, groups=groups)
        return Client(stack.http, stack.gateways[0].url, name, token)

    return person


@pytest.fixture
def admin(person):
    return person("boss", admin=True)


async def listed(user):
    return [note["path"] for note in (await user.get("/v1/notes"))["items"]]


async def shown_to(user, model, revision_ids):
    """Asks every route and tool that shows notes. Returns the names of the notes in each one's reply."""
    replies = {
        route: await user.call("GET", route)
        for route in (
            *("/v1/notes", "/v1/note-tags"),
            *(f"/v1/search?q=walruses&limit=100&mode={mode}" for mode in ("hybrid", "keywords", "vectors")),
        )
    }
    missing = await refusals(user, "@org/none.md", uuid4())
    replies["by path or id"] = []
    for name, revision_id in revision_ids.items():
        answers = await refusals(user, f"@org/{name}.md", revision_id)
        if answers != missing:
            assert answers[:4] == [None] * 4
            replies["by path or id"].append(name)

    reads = [Call("read_note", {"path": f"@org/{name}.md"}) for name in revision_ids]
    model.script([Call("list_notes"), Call("search_notes", {"query": "walruses"}), *reads], "done")
    for result in (await user.ask("please")).of("tool_call_result"):
        replies.setdefault(result["name"], []).append(result)
    return {key: set(re.findall(r"note\d", json.dumps(reply))) for key, reply in replies.items()}


async def refusals(user, path, revision_id):
    """Returns the error of each request that names a note or its revision, or None where it succeeds."""
    revision = f"/v1/note-revisions/{revision_id}"
    requests = [("GET", each) for each in (url_of(path), f"/v1/note-revisions?path={path}", revision)]
    requests += [("GET", f"{revision}/file"), ("POST", f"{revision}/restore")]
    requests += [("PUT", url_of(path)), ("DELETE", url_of(path))]
    responses = [await user.request(*request) for request in requests]
    return [
        (each.status_code, each.json()["error"]["message"]) if each.is_error else None for each in responses
    ]


class Organisation:
    """Changes notes and groups at random, and keeps track of who may read what."""

    def __init__(self, admin, chance):
        self._admin, self._chance = admin, chance
        self._readers, self._deleted = {}, set()
        self._groups = {"ada": [], "bo": []}
        self.first_revisions = {}

    def some_groups(self):
        return self._chance.sample(GROUPS, self._chance.choice([0, 1, 1, 2]))

    def readable_by(self, member, token_groups):
        groups = {*token_groups, *self._groups[member]}
        names = {name for name, readers in self._readers.items() if not readers or groups & {*readers}}
        return names - self._deleted

    async def change(self):
        changes = [self.set_readers, self._set_groups] * 2 + [self._write, self._delete, self._restore]
        await self._chance.choice(changes)(self._chance.choice(NAMES))

    async def set_readers(self, name):
        self._readers[name] = self.some_groups()
        await self._write(name, readers=self._readers[name] or "")

    async def _set_groups(self, _):
        member = self._chance.choice(sorted(self._groups))
        self._groups[member] = self.some_groups()
        await self._admin.call("PATCH", f"/v1/users/{member}", json={"groups": self._groups[member]})

    async def _write(self, name, **params):
        text = f"# A\n\n{COPIED}\n\n# B\n\nOn walruses in {name}, take {self._chance.randrange(2)}."
        await put(self._admin, f"@org/{name}.md", text, tag=name, **params)
        self.first_revisions[name] = (await revisions(self._admin, f"@org/{name}.md"))[-1]["id"]
        self._deleted.discard(name)

    async def _delete(self, name):
        if name not in self._deleted:
            await self._admin.delete(url_of(f"@org/{name}.md"))
            self._deleted.add(name)

    async def _restore(self, name):
        await self._admin.post(f"/v1/note-revisions/{self.first_revisions[name]}/restore")
        self._deleted.discard(name)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
async def test_a_note_exists_only_for_its_readers(person, admin, model, seed):
    org = Organisation(admin, chance := random.Random(seed))
    for member in ("ada", "bo"):
        assert await listed(person(member)) == []
    for name in NAMES:
        await org.set_readers(name)

    for step in range(8):
        for _ in range(3):
            await org.change()
        if is_indexed := step % 2:
            await settled(admin)
        member, token_groups = chance.choice(["ada", "bo"]), org.some_groups()[:1]
        user, allowed = person(member, *token_groups), org.readable_by(member, token_groups)

        for asked, names in (await shown_to(user, model, org.first_revisions)).items():
            # Search may lag behind a change in what it finds, but never in what it hides.
            may_lag = "search" in asked and not is_indexed
            assert names <= allowed if may_lag else names == allowed, (step, asked)
        index = await user.get("/v1/index")
        assert index["notes"] == len(allowed) and index["chunks"] <= 2 * len(allowed)
        assert (await user.get("/v1/notes", deleted=True))["items"] == []


async def test_an_admin_reads_all_and_another_organisations_group_nothing(person, admin, model):
    await put(admin, "@org/pay.md", "Salaries rise.", readers="hr")
    await settled(admin)
    assert await listed(admin) == await found(admin, "salaries") == ["@org/pay.md"]
    assert "rise" in (await called(admin, model, "search_notes", query="salaries"))["content"]
    assert "rise" in (await called(admin, model, "read_note", path="@org/pay.md"))["content"]
    for stranger in (person("ada", "hr", org="other"), person("boss", admin=True, org="other")):
        assert await listed(stranger) == await found(stranger, "salaries") == []


async def test_a_turn_loses_an_admins_rights_when_it_is_resumed_without_them(person, admin, model):
    await put(admin, "@org/pay.md", "Salaries rise.", readers="hr")
    model.script(Call("wait"), Call("read_note", {"path": "@org/pay.md"}), "Done.")
    async with admin.start("Go.", tools=[{"name": "wait"}]) as turn:
        [call] = (await turn.until("turn_waiting"))["calls"]
        await decide(person("boss"), turn.turn_id, {"id": call["id"], "result": "Waited."})
        await turn.finish()
    assert turn.answer == "Done." and "Salaries" not in json.dumps(model.requests[-1].body)


async def test_hidden_notes_neither_crowd_out_nor_reweigh_the_others(person, admin, stack, embeddings):
    member = person("ada", "legal")
    await put(admin, "@org/a.md", "A walrus, and many other words beside it.", readers="legal")
    await put(admin, "@org/b.md", "A narwhal.")
    await settled(admin)
    before = await member.get("/v1/search", q="walrus narwhal")
    await put(admin, "@org/pay.md", "".join(f"# {number}\n\nwalrus\n\n" for number in range(60)))
    await settled(admin)
    assert await member.get("/v1/search", q="walrus narwhal") != before

    embeddings.clear()
    text = (await admin.get(url_of("@org/pay.md")))["text"]
    assert (await put(admin, "@org/pay.md", text, readers="hr"))["revision"] == 1
    await settled(admin)
    await no_tasks(stack.sql)
    assert embeddings.texts == []
    assert await member.get("/v1/search", q="walrus narwhal") == before
    assert (await admin.get("/v1/audit"))["items"][0]["action"] == "note.readers"


async def test_new_readers_find_a_note_that_has_no_vectors_yet(person, admin, embeddings):
    embeddings.fail(503)
    for group in ("hr", "legal"):
        await put(admin, "@org/pay.md", "Salaries rise.", readers=group)
        await eventually(partial(found, person("ada", group), "salaries", mode="keywords"))
    embeddings.mend()
    await settled(admin)


async def test_only_an_organisations_notes_take_readers(person, admin, stack):
    refused = [
        (admin, "mine.md", ["hr"]),
        (admin, "@org/a.md", ["x" * 256]),
        (admin, "@org/a.md", list(range(101))),
        (stack.user(), "@org/a.md", ["hr"]),
    ]
    for user, path, readers in refused:
        assert await user.refusal("PUT", url_of(path), params={"readers": readers}) == (
            422,
            "invalid_readers",
        )
        assert await listed(user) == []


async def test_the_operator_is_told_whose_key_can_restrict_a_note(stack):
    operator = stack.user(admin=True)

    refused = await operator.request("PUT", url_of("@org/a.md"), params={"readers": "hr"})

    assert "--org ORG --admin" in refused.json()["error"]["message"]


async def test_sync_gives_a_prefix_urls_and_readers(admin, tmp_path):
    (folder := tmp_path / "docs/how to").mkdir(parents=True)
    (folder / "hire.md").write_text("Hire.")
    for path in ("mine.md", "@org/handbook-2/kept.md", "@org/handbook/old.md"):
        await put(admin, path, "text")
    shell = Shell(tmp_path, ANABRANCH_URL=admin.url, ANABRANCH_API_KEY=admin.token)

    async def sync(*options):
        done = await shell.call("notes", "sync", "docs", "--prefix", "@org/handbook", *options)
        assert done.returncode == 0, done.stderr
        note = await admin.get(url_of("@org/handbook/how to/hire.md"))
        return "1 uploaded" in done.stdout, note["url"], note["readers"]

    options = "--url-base", "https://example.com/book", "--readers", "legal", "--readers", "hr"
    url = "https://example.com/book/how%20to/hire.md"
    assert await sync(*options, "--prune") == (True, url, ["hr", "legal"])
    assert await listed(admin) == ["@org/handbook-2/kept.md", "@org/handbook/how to/hire.md", "mine.md"]
    assert await sync(*options) == await sync() == (False, url, ["hr", "legal"])
    assert await sync("--readers", "") == (True, url, [])
    assert "--url-base" in (await shell.call("notes", "sync", "docs", "--url-base", "example.com")).stderr
