"""One worker is killed under every client at once, in the middle of each one's answer."""

import asyncio
from collections import Counter

import openai
import pytest

from tests.protocols.clients import ag_ui_question, read_in_python, said, sdk_for
from tests.support.scripted_model import Call, Think
from tests.support.waiting import eventually

# What the next worker's model says, where the first had said "The river".
AGAIN = {
    "same": ["The ", 0.05, "river bends."],
    "other": ["The ", 0.05, "lake is still."],
    "shorter": ["The"],
}


async def test_no_reader_gets_doubled_or_mixed_text_as_a_success(cluster, new_user, model, read_in_node):
    asked = Counter()

    def respond(body):
        question = body["messages"][1]["content"]
        asked[question] += 1
        if asked[question] == 1:
            return ["Wait.", Call("current_time")]
        if asked[question] == 2:
            return [Think("First."), "The river", asyncio.Event()]
        return [Think("Second."), *AGAIN[question.split()[0]]]

    model.respond = respond
    readings = {}
    for again in AGAIN:
        for language, read in [("python", read_in_python), ("node", read_in_node)]:
            messages = [said("user", f"{again} chat {language}")]
            readings[again, "chat", language] = read(new_user(), "chat", model="scripted", messages=messages)
            question = f"{again} responses {language}"
            readings[again, "responses", language] = read(
                new_user(), "responses", model="scripted", input=question
            )
    run = read_in_node(new_user(), "agUi", thread="t", add=[ag_ui_question("other agUi")])
    sdk = sdk_for(new_user())
    whole = asyncio.create_task(
        sdk.chat.completions.create(model="scripted", messages=[said("user", "other whole")])
    )
    async with await sdk.responses.create(
        model="scripted", input="other later", background=True, stream=True
    ) as stream:
        events = []
        async for event in stream:
            events.append(event)
            if "river" in getattr(event, "delta", ""):
                break
    await eventually(lambda: all("river" in each.text for each in [*readings.values(), run]))
    await eventually(lambda: asked["other whole"] == 2)

    await cluster.of("worker")[-1].kill()
    await cluster.start("worker")

    for (again, *client), reading in readings.items():
        await reading
        if again == "same":
            assert (reading.text, reading.error) == ("Wait.\n\nThe river bends.", None), client
        else:
            assert (reading.text, reading.final, reading.error) == (
                "Wait.\n\nThe river",
                None,
                "answer_restarted",
            ), client
    shown = [each["content"] for each in (await run).final["messages"] if each["role"] != "tool"]
    assert shown == ["other agUi", "Wait.", "", "Second.", "The lake is still."]
    assert (await whole).choices[0].message.content == "Wait.\n\nThe lake is still."

    response_id = events[0].response.id

    async def has_completed():
        return (await sdk.responses.retrieve(response_id)).output_text == "Wait.\n\nThe lake is still."

    await eventually(has_completed)
    resumed = await sdk.responses.retrieve(
        response_id, stream=True, starting_after=events[-1].sequence_number
    )
    with pytest.raises(openai.APIError, match="no longer kept"):
        [each async for each in resumed]
