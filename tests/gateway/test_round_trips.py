"""In every protocol, a send to an idle chat is accepted by one statement and claimed by another."""

from uuid import UUID, uuid4

import asyncpg
import pytest


def body_for(route, messages, last):
    """Gives the request that asks the last of the messages, after the stored answer `last`."""
    text = messages[-1]["content"]
    return {
        "/v1/turns": {"message": text, "chat_id": last.get("chat_id")},
        "/v1/chat/completions": {"messages": messages},
        "/v1/responses": {"input": text, "previous_response_id": last.get("response_id")},
        "/api/ag-ui": {"threadId": "thread", "runId": "run", "messages": messages},
        "/api/ai-sdk": {
            "id": "thread",
            "messages": [each | {"parts": [{"type": "text", "text": each["content"]}]} for each in messages],
        },
        "/api/chat": {"message": text, "sessionId": "thread"},
    }[route]


@pytest.mark.parametrize(
    "route", ["/v1/turns", "/v1/chat/completions", "/v1/responses", "/api/ag-ui", "/api/ai-sdk", "/api/chat"]
)
async def test_two_statements_write_before_the_first_token(stack, model, monkeypatch, route):
    user, messages, last = stack.user(), [], {}

    async def ask(text):
        messages.append({"id": str(uuid4()), "role": "user", "content": text})
        assert (await user.request("POST", route, json=body_for(route, messages, last))).is_success
        messages.append({"id": str(uuid4()), "role": "assistant", "content": f"echo: {text}"})
        [chat] = (await user.get("/v1/chats"))["items"]
        stored = (await user.get(f"/v1/chats/{chat['id']}/messages"))["items"]
        assert [each["content"] for each in stored] == [each["content"] for each in messages]
        last.update(chat_id=chat["id"], response_id=f"resp_{UUID(stored[-1]['turn_id']).hex}")

    await ask("Learn the prompt's size.")
    await ask("Learn that this client keeps a list. Ça va?")
    requests_before = []

    def counted(method):
        async def run(connection, *arguments, **options):
            if any(word in arguments[0] for word in ("json_to_record", "INSERT INTO ledger", "advisory")):
                requests_before.append(len(model.requests))
            return await method(connection, *arguments, **options)

        return run

    for name in ("fetch", "fetchmany", "execute"):
        monkeypatch.setattr(asyncpg.Connection, name, counted(getattr(asyncpg.Connection, name)))
    await ask("Again.")
    assert requests_before == [2, 2]
