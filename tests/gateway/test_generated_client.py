"""A client that openapi-python-client generates from `/openapi.json`, used against a gateway."""

import asyncio
import importlib
import json
import re
import sys
from pathlib import Path

import pytest

from anabranch.testing.steps import Call, Think
from tests.deploy.programs import UV

pytestmark = pytest.mark.slow

# Its own pins conflict with ours, so it runs in an environment of its own.
GENERATOR = ("--constraints", Path(__file__).with_name("generator.lock"), "openapi-python-client")


@pytest.fixture(scope="module")
async def generator_output(shared_stack, tmp_path_factory):
    """Makes the package `generated` importable, and gives what the generator printed."""
    folder = tmp_path_factory.mktemp("client")
    (folder / "config.yml").write_text("post_hooks: []")
    # The generator would wait only 5 s for a URL.
    document = await shared_stack.user().get("/openapi.json")
    (folder / "openapi.json").write_text(json.dumps(document))
    process = await asyncio.create_subprocess_exec(
        *(UV, "tool", "run", "--quiet", "--python", sys.executable, *GENERATOR, "generate"),
        *("--path", "openapi.json", "--config", "config.yml"),
        *("--meta", "none", "--output-path", "generated"),
        cwd=folder,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield output


@pytest.fixture
def models(generator_output):
    return importlib.import_module("generated.models")


@pytest.fixture
async def admin(stack):
    return stack.user(admin=True)


@pytest.fixture
async def call(generator_output, admin):
    """Calls a generated operation, named as `tag.operation`, and gives what it has parsed."""
    package = importlib.import_module("generated")
    async with package.AuthenticatedClient(admin.url, admin.token, raise_on_unexpected_status=True) as client:

        async def call(operation, *path, **options):
            module = importlib.import_module(f"generated.api.{operation}")
            return await module.asyncio(*path, client=client, **options)

        yield call


def test_the_generator_leaves_nothing_out(generator_output):
    assert generator_output.split() == ["Generating", "generated"]


async def test_a_turn_that_is_waited_for_and_its_messages_are_typed(call, models):
    turn = await call("turns.send_message", body=models.TurnCreate(message="Hi", stream=False, wait=20))

    page = await call("chats.list_messages", turn.chat_id)

    assert (turn.status, turn.result.answer) == ("done", "echo: Hi")
    assert [(each.role, each.content) for each in page.items] == [("user", "Hi"), ("assistant", "echo: Hi")]
    assert (await call("chats.get_chat", turn.id)).error.code == "not_found"


async def test_every_list_is_parsed_whole(call, admin):
    await admin.call("PUT", "/v1/notes/a.md", content="Otters.")
    turn = await admin.ask("Hi")
    await admin.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": "up", "share": True})
    await admin.post(f"/v1/chats/{turn.chat_id}/shares", audience="anyone")
    schedule = await admin.post("/v1/schedules", message="Hi", cron="0 9 1 1 *", timezone="UTC")
    await admin.call("PUT", "/v1/agents/support", json={"prompt": "Help."})
    things = {"chat_id": turn.chat_id, "message_id": turn.answer_id, "turn_id": turn.turn_id, "path": "a.md"}
    things |= {"schedule_id": schedule["id"], "name": "support", "status": "waiting"}
    document, lists = await admin.get("/openapi.json"), 0

    for path, methods in document["paths"].items():
        route = methods.get("get", {})
        if not re.search("Page|ModelList", json.dumps(route.get("responses"))):
            continue
        given = [each for each in route.get("parameters", ()) if each["required"]]
        query = {each["name"]: things[each["name"]] for each in given if each["in"] == "query"}
        arguments = {each["name"]: things[each["name"]] for each in given}
        page = await call(f"{route['tags'][0]}.{route['operationId']}", **arguments)
        expected = await admin.get(path.format(**things), **query)
        assert [each.to_dict().keys() for each in page.items] == [each.keys() for each in expected["items"]]
        lists += 1

    assert lists >= 16


async def test_each_event_is_parsed_by_the_class_of_its_type(call, models, admin, model):
    await admin.call("PUT", "/v1/notes/a.md", content="Otters.")
    model.script([Think("Hm."), Call("read_note", {"path": "a.md"})], "Otters.")
    turn = await admin.ask("What?")
    schemas = (await admin.get("/openapi.json"))["components"]["schemas"]

    stream = await call("turns.read_events", turn.turn_id)

    sent = [
        json.loads(line.removeprefix("data:")) for line in stream.splitlines() if line.startswith("data:")
    ]
    classes = schemas["Event"]["discriminator"]["mapping"]
    events = [getattr(models, classes[each["type"]].rpartition("/")[2]).from_dict(each) for each in sent]
    assert [each.additional_properties for each in events] == [{}] * len(turn.events)
    assert (type(events[-1]).__name__, events[-1].result.sources[0].path) == ("TurnDoneEvent", "a.md")


async def test_operation_ids_are_short_and_unique(user):
    paths = (await user.get("/openapi.json"))["paths"]

    ids = [route["operationId"] for methods in paths.values() for route in methods.values()]

    assert {"send_message", "list_chats", "put_note"} <= set(ids)
    assert (len(set(ids)), [each for each in ids if "v1" in each or "__" in each]) == (len(ids), [])


async def test_the_items_of_every_list_have_a_schema(user):
    schemas = (await user.get("/openapi.json"))["components"]["schemas"]

    untyped = [
        f"{name}.{field}"
        for name, schema in schemas.items()
        for field, described in schema.get("properties", {}).items()
        if described.get("items") == {}
    ]

    assert untyped == []
