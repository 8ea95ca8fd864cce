import asyncio
import sys

import pytest


@pytest.mark.slow
async def test_schemathesis_finds_no_server_error(new_stack, model, tmp_path):
    stack = await new_stack(user_turns_per_minute=10_000, feed_seconds=0.01)
    model.respond = lambda body: "ok"
    user = stack.user(admin=True)
    await user.ask("something to find")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{user.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {user.token}"),
        *("--checks", "not_a_server_error,response_schema_conformance"),
        *("--phases", "fuzzing", "--max-examples", "8", "--seed", "1", "--no-shrink"),
        # Without an indexer its right answer is 503.
        *("--exclude-path", "/v1/search", "--suppress-health-check", "all"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    # The run may erase its own user, which the ledger outlives.
    assert await stack.sql.fetchval("SELECT count(*) FROM ledger") > 1


async def test_every_json_body_has_an_example_that_works(new_stack):
    user = (await new_stack(credentials_key="k" * 32)).user(admin=True)
    turn = await user.ask("something to act on")
    ids = {"chat_id": turn.chat_id, "message_id": turn.question_id, "turn_id": turn.turn_id}
    ids |= {"org": "some-org", "user_id": "someone", "name": "rivers"}
    schedule = await user.post("/v1/schedules", message="hi", cron="0 9 1 1 *", timezone="UTC")
    ids["schedule_id"] = schedule["id"]
    bodies = [
        (method, path, content["application/json"])
        for path, methods in (await user.get("/openapi.json"))["paths"].items()
        for method, route in methods.items()
        if "application/json" in (content := route.get("requestBody", {}).get("content", {}))
    ]
    assert len(bodies) >= 8
    for method, path, body in bodies:
        answer = {"message_id": turn.answer_id} if path.endswith("/feedback") else {}
        if path == "/v1/replays":
            body["example"]["turns"] = [turn.turn_id]
        # No turn is sent in that organisation, so its model is stored and never called.
        params = {"org": "some-org"} if path == "/v1/models/{name}" else {}
        url = path.format(**ids | answer)
        response = await user.request(method, url, params=params, json=body["example"])
        if path.endswith("/resume"):
            # The example is valid, but this turn waits for nothing.
            assert response.json()["error"]["code"] == "not_waiting"
            continue
        assert response.is_success, (path, response.text)
        if "text/event-stream" in response.headers["content-type"]:
            assert "echo: " in response.text, (path, response.text)
