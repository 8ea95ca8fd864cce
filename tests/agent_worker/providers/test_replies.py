"""Odd replies and lost connections, as a user and the ledger see them."""

from anabranch.testing.steps import Call, Stale


async def test_a_leading_thought_block_is_reasoning(user, model):
    model.script(["<tho", "ught>They greet me.</thou", "ght>\n", "Hello"])
    turn = await user.ask("Hi")
    answer = (await user.messages(turn.chat_id))[-1]
    assert (turn.answer, answer["reasoning"]) == ("Hello", "They greet me.")


async def test_two_calls_with_one_id_are_both_run(user, model):
    model.script(
        [Call("current_time", {"timezone": zone}, id="same") for zone in ("Asia/Tokyo", "UTC")], "ok"
    )
    turn = await user.ask("What time is it?")
    results = turn.of("tool_call_result")
    assert sorted(each["content"].split()[-1] for each in results) == ["Asia/Tokyo)", "UTC)"]
    assert len({each["id"] for each in results}) == 2


async def test_each_sending_has_a_ledger_row_and_a_stale_connection_costs_no_retry(new_stack, model):
    stack = await new_stack(model_retries=0)
    model.script(Stale(), Stale(), "Hello", *[Stale()] * 3)
    turn = await stack.user().ask("Hi")

    rows = await stack.sql.fetch("SELECT status, estimated, prompt_tokens FROM ledger ORDER BY created_at")
    assert (turn.answer, turn.types) == ("Hello", ["turn_started", "answer_delta", "turn_done"])
    assert [(row["status"], row["estimated"]) for row in rows] == [*[("failed", True)] * 2, ("done", False)]
    assert all(row["prompt_tokens"] for row in rows)
    assert turn.result["usage"]["prompt_tokens"] == sum(row["prompt_tokens"] for row in rows)

    assert (await stack.user().ask("Hi")).last["code"] == "model_interrupted"
    assert await stack.sql.fetchval("SELECT count(*) FROM ledger") == len(model.requests) == 6
