from agent_worker.providers.catalogue import open_models
from agent_worker.providers.model import Reply
from agent_worker.tools.toolbox import BUILT_IN
from shared.chats import Source
from shared.model_requests.request import Request
from shared.settings import Settings
from tests.agent_worker.providers.messages import said

QUESTION = said("user", "What do ferns need?")


async def ask(*messages, tools=BUILT_IN):
    reply = Reply()
    async with open_models(Settings(model="offline")) as models:
        texts = [
            delta.text async for delta in models["offline"].stream(Request(list(messages), tools), reply)
        ]
    return "".join(texts), reply


async def test_it_searches_for_the_question():
    text, reply = await ask(QUESTION)
    [call] = reply.tool_calls
    assert (text, call.function, call.arguments) == ("", "search_notes", {"query": QUESTION.text})


async def test_it_quotes_what_was_found_and_says_what_it_is():
    source = Source(kind="note", title="ferns.md", path="garden/ferns.md", snippet="Shade.\nAnd water.")
    text, reply = await ask(QUESTION, said("tool", "[source: garden/ferns.md]\nShade.", sources=[source]))
    assert "> Shade.\n> And water.\n\n[source: garden/ferns.md]" in text
    assert "not a language model" in text
    assert (reply.finish_reason, reply.tool_calls) == ("stop", [])


async def test_it_passes_on_what_the_search_remarked():
    source = Source(kind="note", title="a.md", path="a.md", snippet="Tea.")
    text, _ = await ask(QUESTION, said("tool", "Weak matches.\n\n[source: a.md]\nTea.", sources=[source]))
    assert text.startswith("Weak matches.\n\n")
    text, _ = await ask(QUESTION, said("tool", "The indexer is not answering."))
    assert text.startswith("The indexer is not answering.\n\n")


async def test_without_tools_it_gives_a_short_excerpt():
    text, reply = await ask(said("user", "long " * 10_000 + "end"), tools=())
    assert text.startswith("No language model")
    assert text.endswith("end")
    assert len(text) < 500
    assert reply.finish_reason == "stop"
