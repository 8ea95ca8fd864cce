"""Finding the JSON in an answer, and what one caller's schema may cost the others."""

import asyncio

import openai
import pytest
from pydantic import BaseModel

from tests.support.heavy_loads import DEEP_ANSWER, RECURSIVE_SCHEMA
from tests.support.waiting import eventually

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OSLO = '{"city": "Oslo"}'


@pytest.mark.parametrize(
    ("answer", "city"),
    [
        (f"Here is the city:\n\n```json\n{OSLO}\n```", "Oslo"),
        (f"Sure. ```JSON\r\n{OSLO}```\r\nAnything else?", "Oslo"),
        (f"I ran\n```sh\nls\n```\nand got\n```\n[1]\n```\nSo:\n```json\n{OSLO}\n```", "Oslo"),
        ('It is:\n```json\n{"city": "``` 1 ```"}\n```', "``` 1 ```"),
        ('{"city": "```json {} ```"}', "```json {} ```"),
        (f"```json\n{OSLO}", "Oslo"),
    ],
)
async def test_json_in_a_fence_among_prose_needs_no_repair(user, model, answer, city):
    model.script(answer)
    turn = await user.ask("Where?", output_schema=CITY)
    assert (turn.result["output"], len(model.requests)) == ({"city": city}, 1)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (f'Either\n```json\n{{"city": "Bern"}}\n```\nor\n```json\n{OSLO}\n```', "several different"),
        ('Here:\n```json\n{"town": "Bern"}\n```', "is a required property"),
        ('Here:\n```json\n{"city": "Bern"} or so\n```', "not JSON"),
    ],
)
async def test_a_fence_that_is_wrong_or_one_of_two_is_repaired(user, model, answer, problem):
    model.script(answer, OSLO)
    assert (await user.ask("Where?", output_schema=CITY)).result["output"] == {"city": "Oslo"}
    assert problem in model.requests[1].body["messages"][-1]["content"]


async def test_openai_parse_gets_only_the_json(user, model):
    class City(BaseModel):
        city: str

    model.respond = lambda body: ["Here is the city:\n", f"```json\n{OSLO}\n```"]
    async with openai.AsyncOpenAI(base_url=f"{user.url}/v1", api_key=user.token) as client:
        asked = {"model": "scripted", "messages": [{"role": "user", "content": "Where?"}]}
        completion = await client.chat.completions.parse(**asked, response_format=City)
        async with client.responses.stream(model="scripted", input="Where?", text_format=City) as stream:
            response = await stream.get_final_response()
    assert completion.choices[0].message.parsed == response.output_parsed == City(city="Oslo")
    assert len(model.requests) == 2


async def test_ordinary_schemas_start_no_process_of_their_own(user, model, monkeypatch):
    model.respond = lambda body: OSLO
    await user.ask("Warm up", output_schema=CITY)
    started, start = [], asyncio.create_subprocess_exec

    def counted(*command, **options):
        started.append(command)
        return start(*command, **options)

    monkeypatch.setattr(asyncio, "create_subprocess_exec", counted)
    turns = await asyncio.gather(*(user.ask("?", output_schema=CITY | {"title": str(n)}) for n in range(10)))
    assert ([turn.result["output"] for turn in turns], started) == ([{"city": "Oslo"}] * 10, [])


async def test_a_schema_is_checked_ahead_of_another_organisations_backlog(new_stack, model):
    stack = await new_stack(jwt_org_claim="org_id")
    model.respond = lambda body: OSLO if body["messages"][-1]["content"] == "Where?" else DEEP_ANSWER
    heavy, other = stack.user(org="heavy"), stack.user(org="other")
    await other.ask("Where?", output_schema=CITY)
    body = {"message": "Nest", "output_schema": RECURSIVE_SCHEMA, "stream": False}
    backlog = [await heavy.post("/v1/turns", **body) for _ in range(12)]
    try:
        await eventually(lambda: sum(each.finished for each in model.requests) > 12)
        assert (await other.ask("Where?", output_schema=CITY)).result["output"] == {"city": "Oslo"}
        # Each check of the backlog that has ended has led to a repair call.
        repairs = [each for each in model.requests if len(each.body["messages"]) > 2]
        assert len(repairs) < 8
    finally:
        for turn in backlog:
            await heavy.abort(turn["id"])
