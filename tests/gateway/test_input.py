"""Bad input and limits: a clear refusal, and nothing stored."""

import asyncio
import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anabranch.testing.steps import Call
from gateway.bodies import parse_json
from shared.errors import Malformed
from shared.settings.limits import Limits
from shared.text import clean_json

MIB = 2**20


def nested(depth):
    return '{"message": "hi", "metadata": {"a": ' + "[" * (depth - 2) + "]" * (depth - 2) + "}}"


BAD_BODIES = {
    "no body": ("", 422, "invalid_request"),
    "cut short": ('{"message": "hi"', 400, "invalid_json"),
    "not UTF-8": (b'{"message": "\xff"}', 400, "invalid_json"),
    "NaN": ('{"message": "hi", "metadata": {"a": NaN}}', 400, "invalid_json"),
    "not an object": ("[]", 422, "invalid_request"),
    "blank message": ('{"message": " \\n"}', 422, "invalid_request"),
    "misspelt field": ('{"message": "hi", "chatId": "x"}', 422, "invalid_request"),
    "unknown model": ('{"message": "hi", "model": "nope"}', 422, "unknown_model"),
    "hot": ('{"message": "hi", "params": {"temperature": 9}}', 422, "invalid_request"),
    "long message": (json.dumps({"message": "长" * (MIB // 3 + 1)}), 413, "too_large"),
    "long metadata": (json.dumps({"message": "hi", "metadata": {"a": "x" * MIB}}), 413, "too_large"),
    "deep": (nested(65), 400, "too_deep"),
    "very deep": (nested(200_000), 400, "too_deep"),
    "many values": ("[" + "{}," * 5_000_000 + "0]", 413, "too_large"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
async def test_a_bad_body_is_refused_and_nothing_is_stored(user, model, case):
    body, *expected = BAD_BODIES[case]
    assert list(await user.refusal("POST", "/v1/turns", content=body)) == expected
    assert ((await user.get("/v1/chats"))["items"], model.requests) == ([], [])


@pytest.mark.parametrize(
    "body", [nested(64), '\ufeff{"message": "hi"}', json.dumps({"message": "[" * MIB})], ids=len
)
async def test_a_body_just_within_the_limits_is_taken_whatever_its_content_type(user, body):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    async with user.open("POST", "/v1/turns", form, content=body) as turn:
        assert (await turn.finish()).last["type"] == "turn_done"


@pytest.mark.parametrize("declared", [True, False])
async def test_a_large_body_is_refused_before_its_end(user, declared):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(user.url).port)
    framing = f"Content-Length: {2**30}" if declared else "Transfer-Encoding: chunked"
    writer.write(
        f"POST /v1/turns HTTP/1.1\r\nAuthorization: Bearer {user.token}\r\n{framing}\r\n\r\n".encode()
    )
    if not declared:
        writer.write(b"%x\r\n%b" % (2**30, b" " * (17 * MIB)))
    reply = await reader.readuntil(b"}}")
    writer.transport.abort()
    assert reply.startswith(b"HTTP/1.1 413") and b"ANABRANCH_MAX_BODY_BYTES" in reply


async def test_nul_and_lone_surrogates_become_replacement_characters(user, model):
    model.script(["m\0 \udc00 ", "\ud83d", "\ude00"])
    body = json.dumps({"message": "a\0b\ud800c😀\\u0000", "metadata": {"k\0": ["\udfff"]}})
    async with user.open("POST", "/v1/turns", content=body) as turn:
        await turn.finish()
    question, answer = await user.messages(turn.chat_id)
    assert (question["content"], answer["content"]) == ("a�b�c😀\\u0000", "m� � 😀")
    assert question["metadata"]["custom_data"] == {"k�": ["�"]}


TRICKY_TEXT = st.lists(st.sampled_from([*'\\"[]{},u0\0\ud83d\ude00长', "\\u0000"]), max_size=8).map("".join)
TRICKY_JSON = st.recursive(TRICKY_TEXT, lambda inner: st.lists(inner) | st.fixed_dictionaries({"\0[": inner}))


def depth_of(value):
    children = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(depth_of, children), default=0)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(TRICKY_JSON)
def test_checks_on_the_bytes_agree_with_the_parsed_value(value):
    body, limits = json.dumps([[value]]).encode(), Limits(max_json_depth=4)
    if depth_of(value) > 2:
        with pytest.raises(Malformed):
            parse_json(body, limits)
    else:
        assert parse_json(body, limits) == [[clean_json(value)]]


async def over_limit(user):
    response = await user.request("POST", "/v1/turns", json={"message": "one too many"})
    assert response.status_code == 429 and int(response.headers["Retry-After"]) > 0
    assert (await user.get("/v1/chats", q="too many"))["items"] == []
    return response.json()["error"]["code"]


async def test_live_turns_and_turns_a_minute_are_counted_across_gateways(new_stack, model):
    stack = await new_stack(gateways=2, workers=0, user_live_turns=3, user_turns_per_minute=5)
    user = stack.user()
    senders = [user.at(stack.gateways[number % 2].url) for number in range(10)]
    body = {"message": "hi", "stream": False}
    responses = await asyncio.gather(*(each.request("POST", "/v1/turns", json=body) for each in senders))
    accepted = [each.json() for each in responses if each.status_code == 202]
    assert (len(accepted), await over_limit(user)) == (3, "live_turn_limit")

    await user.post("/v1/turns", **body, chat_id=accepted[0]["chat_id"], if_busy="interrupt")
    for turn in accepted[1:]:
        await user.abort(turn["id"])
    await user.post("/v1/turns", **body)
    assert await over_limit(senders[1]) == "rate_limit"
    assert await stack.user().post("/v1/turns", **body)
    await stack.sql.execute("UPDATE turn_starts SET at = at - interval '1 min'")
    assert await user.post("/v1/turns", **body)


async def test_tokens_a_day_are_checked_before_each_round(new_stack, model):
    stack = await new_stack(user_tokens_per_day=50)
    user = stack.user()
    model.script(Call("current_time"))
    turn = await user.ask("hi")
    assert (turn.last["code"], len(model.requests)) == ("token_limit", 1)
    assert await over_limit(user) == "token_limit"
    await stack.sql.execute("UPDATE spending SET day = day - 1")
    assert (await user.ask("tomorrow")).last["type"] == "turn_done"


@pytest.mark.parametrize("cursor", ["!", "长", "bnVsbA", "WyIwMDAxLTAxLTAxVDAwOjAwOjAwKzA1OjAwIiwgMV0"])
async def test_a_made_up_cursor_is_refused(user, cursor):
    chat_id = (await user.post("/v1/chats"))["id"]
    for path in ("/v1/chats", f"/v1/chats/{chat_id}/messages", f"/v1/chats/{chat_id}/tree", "/v1/usage"):
        assert await user.refusal("GET", path, params={"cursor": cursor}) == (422, "invalid_cursor")


@pytest.mark.parametrize(("size", "status"), [(60_000, b"200"), (70_000, b"431")])
async def test_a_requests_head_is_bounded_also_on_a_connection_that_was_used(user, size, status):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(user.url).port)
    for padding in (60_000, size):
        writer.write(b"GET /healthz HTTP/1.1\r\nCookie: %b\r\n\r\n" % (b"x" * padding))
        reply = await reader.readuntil(b"}")
    writer.transport.abort()
    assert reply.startswith(b"HTTP/1.1 " + status)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"messages": [0] * 10_000}),
        ("/api/ai-sdk", {"messages": [{"role": "user", "parts": [0] * 10_000}]}),
        ("/v1/turns", dict.fromkeys(map(str, range(10_000)))),
    ],
    ids=range(3),
)
async def test_a_body_full_of_faults_is_refused_at_the_first(user, path, body):
    response = await user.request("POST", path, json=body)
    assert response.status_code == 422
    assert ";" not in response.json()["error"]["message"]


async def test_erasing_chats_does_not_reset_the_rate_limit(new_stack):
    user = (await new_stack(user_turns_per_minute=2)).user()
    for _ in range(2):
        await user.delete(f"/v1/chats/{(await user.ask('hi')).chat_id}", purge=True)
    assert await over_limit(user) == "rate_limit"


async def test_an_unknown_query_parameter_is_refused_by_name_on_the_native_routes(stack):
    admin = stack.user(admin=True)
    chat_id = (await admin.post("/v1/chats"))["id"]
    for method, path, name in [
        ("GET", "/v1/usage?all=true&user_id=ada", "user_id"),
        ("GET", "/v1/usage?everyone=true", "everyone"),
        ("GET", "/v1/me?verbose", "verbose"),
        ("GET", "/v1/notes?tags=a", "tags"),
        ("GET", f"/v1/turns/{chat_id}/events?cursor=1", "cursor"),
        ("DELETE", f"/v1/chats/{chat_id}?prge=true", "prge"),
        ("DELETE", f"/v1/chats/{chat_id}?chat_id=1", "chat_id"),
    ]:
        response = await admin.request(method, path)
        assert response.status_code == 422, path
        assert f"`{name}`" in response.json()["error"]["message"]
    assert await admin.get(f"/v1/chats/{chat_id}")
    assert (await admin.request("GET", "/api/ai-sdk/none/stream?nocache=1")).status_code == 204
