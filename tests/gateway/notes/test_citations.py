"""A note's url, title and pages, from its upload to the citations in an answer."""

import json

import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from anabranch.testing.steps import Call
from tests.agent_worker.portability.helpers import exported, imported
from tests.gateway.notes.helpers import found, indexed, put, revisions, settled, url_of
from tests.gateway.notes.samples import pdf
from tests.gateway.notes.test_tools import called
from tests.gateway.protocols.clients import TOOLS, output_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

TEA = "---\ntitle: All about tea\nurl: https://example.com/tea\n---\nTea is green."
MANUAL = pdf("Unpack the kettle.", "Descale the kettle monthly.", "Kettles carry a warranty.")
SEARCH = Call("search_notes", {"query": "kettle tea"})
ANSWER = "🍵 Green [source: tea.md]. Monthly [source: manual.pdf, page 2]. Made up [source: none.md]."


def link(note):
    return note["url"], note["title"]


@pytest.fixture
async def library(user):
    await indexed(user, {"tea.md": TEA, "manual.pdf": MANUAL})


async def test_a_given_link_stays_and_comes_before_the_files_own(user):
    own, given = ("https://example.com/tea", "All about tea"), ("http://wiki/a%20b", "Tea, again")
    assert link(await put(user, "tea.md", TEA)) == own
    assert link(await put(user, "tea.md", TEA, url="http://wiki/a b", title=" Tea,\nagain")) == given
    assert link(await put(user, "tea.md", "Tea is black.")) == given
    await settled(user)
    assert link((await user.get("/v1/search", q="tea"))["items"][0]) == given

    assert link(await put(user, "tea.md", "Tea is black.", url="", title="")) == (None, None)
    first = (await revisions(user, "tea.md"))[-1]
    assert link(await user.post(f"/v1/note-revisions/{first['id']}/restore")) == own


async def test_a_web_page_has_its_canonical_link_and_title(user):
    head = '<title>Rivers</title><link rel="canonical" href="https://example.com/r">'
    await indexed(user, {"r.html": f"<html><head>{head}</head><body><p>They branch.</p></body></html>"})
    assert link(await user.get(url_of("r.html"))) == ("https://example.com/r", "Rivers")


@pytest.mark.parametrize("url", ["javascript:alert(1)", "/docs/a", "https://", "http://[", "ht\ttp://a.b/"])
async def test_a_url_is_http_or_https(user, url):
    assert await user.refusal("PUT", url_of("a.md"), params={"url": url}) == (422, "invalid_url")
    assert (await put(user, "a.md", f"---\nurl: {json.dumps(url)}\n---\nText."))["url"] is None


async def test_a_note_from_an_earlier_release_gets_its_link_by_itself(user, stack):
    await indexed(user, {"tea.md": TEA})
    await stack.sql.execute("UPDATE note_revisions SET url = NULL, title = NULL")
    await stack.sql.execute("UPDATE notes SET outdated = true WHERE owner = $1", user.id)

    async def has_link():
        return await found(user, "tea", "url") == ["https://example.com/tea"]

    await eventually(has_link, seconds=30)


async def test_links_survive_export_and_import(user, stack):
    await put(user, "tea.md", TEA)
    await put(user, "given.md", "Text.", url="https://example.com/g", title="Given")
    other = stack.user()
    await imported(other, await exported(user))
    notes = [[link(note) for note in (await each.get("/v1/notes"))["items"]] for each in (user, other)]
    assert notes[0] == notes[1] and all(map(all, notes[1]))


async def test_hits_and_sources_have_their_page(user, model, library):
    hits = (await user.get("/v1/search", q="kettle tea"))["items"]
    assert {hit["text"].split()[0]: hit["page"] for hit in hits if hit["path"] == "manual.pdf"} == {
        "Unpack": 1,
        "Descale": 2,
        "Kettles": 3,
    }
    result = await called(user, model, "search_notes", query="descale")
    assert "[source: manual.pdf, page 2]\nDescale" in result["content"]
    for path, page in (("manual.pdf", 1), ("tea.md", None)):
        assert (await called(user, model, "read_note", path=path))["sources"][0]["page"] == page


async def test_a_later_part_of_a_long_file_names_the_page_that_it_begins_on(user, model):
    await indexed(user, {"long.pdf": pdf(*(f"Sheet{n} {'kettle ' * 15}end{n}" for n in range(1, 401)))})
    (source,) = (await called(user, model, "read_note", path="long.pdf", page=2))["sources"]
    text = (await user.get(url_of("long.pdf")))["text"].encode()
    assert source["page"] == text[: source["span"][0]].count(b"\f") + 1 > 1


async def test_the_result_marks_citations_until_their_note_is_purged(user, model, library):
    model.script(["Not seen yet [source: tea.md].", SEARCH], ANSWER)
    turn = await user.ask("please")

    answer, citations = turn.result["answer"], turn.result["citations"]
    assert [(answer[c["start"] : c["end"]], *link(c["source"]), c["source"]["page"]) for c in citations] == [
        ("[source: tea.md]", "https://example.com/tea", "All about tea", None),
        ("[source: manual.pdf, page 2]", None, "manual.pdf", 2),
    ]
    await user.delete(url_of("tea.md"), purge=True)
    assert (await user.get(f"/v1/turns/{turn.turn_id}"))["result"]["citations"] == citations[1:]


@pytest.mark.parametrize("waits", [False, True])
async def test_responses_annotate_citations(user, model, library, waits):
    async with openai.AsyncOpenAI(base_url=f"{user.url}/v1", api_key=user.token) as sdk:
        model.script(SEARCH, *[Call("weather")] * waits, ANSWER)
        request = {"model": "scripted", "input": "please", "tools": TOOLS}
        if waits:
            first = await sdk.responses.create(**request)
            request |= {"input": [output_for(first.output[-1].call_id)], "previous_response_id": first.id}
        stream = await sdk.responses.create(**request, stream=True)
        events = [TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict()) async for each in stream]
        stored = await sdk.responses.retrieve(events[-1].response.id)

    (message,) = [each.item for each in events if each.type == "response.output_item.done"]
    assert [message.to_dict()] == [each.to_dict() for each in stored.output]
    (part,) = message.content
    by_url, by_file = part.annotations
    assert part.text[by_url.start_index : by_url.end_index] == "[source: tea.md]"
    assert (by_url.type, by_url.url, by_url.title) == (
        "url_citation",
        "https://example.com/tea",
        "All about tea",
    )
    assert (by_file.type, by_file.filename, by_file.page) == ("file_citation", "manual.pdf", 2)
    added = [each.to_dict()["annotation"] for each in events if each.type.endswith("annotation.added")]
    assert added == [each.to_dict() for each in part.annotations]


async def test_the_ai_sdk_gets_a_source_part_for_each_page(user, model, library):
    model.script(SEARCH, ANSWER)
    body = {
        "id": "chat",
        "message": {"id": "q", "role": "user", "parts": [{"type": "text", "text": "please"}]},
    }
    lines = (await user.request("POST", "/api/ai-sdk", json=body)).text.splitlines()
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]

    parts = {chunk["sourceId"]: chunk for chunk in chunks if "sourceId" in chunk}
    assert parts.keys() == {"tea.md", *(f"manual.pdf#page={page}" for page in (1, 2, 3))}
    assert (parts["tea.md"]["type"], *link(parts["tea.md"])) == (
        "source-url",
        "https://example.com/tea",
        "All about tea",
    )
    assert parts["manual.pdf#page=2"]["providerMetadata"]["anabranch"]["page"] == 2
    assert [each["source"]["path"] for each in chunks[-2]["messageMetadata"]["citations"]] == [
        "tea.md",
        "manual.pdf",
    ]
