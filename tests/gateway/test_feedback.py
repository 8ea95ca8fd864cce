"""Rating an answer."""


async def feedback_in(user, turn):
    return [message["feedback"] for message in await user.messages(turn.chat_id)]


async def test_feedback_is_given_replaced_and_taken_back(user):
    turn = await user.ask("Hi")
    path = f"/v1/messages/{turn.answer_id}/feedback"
    down = {"rating": "down", "comment": "Too short", "share": True}
    assert await user.call("PUT", path, json=down) == down
    assert await feedback_in(user, turn) == [None, down]

    await user.call("PUT", path, json={"rating": "up"})
    assert await feedback_in(user, turn) == [None, {"rating": "up", "comment": None, "share": False}]
    for _ in range(2):
        await user.delete(path)
        assert await feedback_in(user, turn) == [None, None]


async def test_feedback_stays_with_its_version_and_is_erased_with_it(stack, user):
    turn = await user.ask("Hi")
    await user.call(
        "PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": "up", "comment": user.id}
    )
    await user.regenerate(turn.answer_id)
    versions = (await user.get(f"/v1/messages/{turn.answer_id}/versions"))["items"]
    assert [each["feedback"] and each["feedback"]["rating"] for each in versions] == ["up", None]

    await user.delete(f"/v1/chats/{turn.chat_id}", purge=True)
    assert not await stack.sql.fetch("SELECT * FROM feedback WHERE comment = $1", user.id)


async def test_what_is_no_rating_of_an_answer_is_refused(user):
    turn = await user.ask("Hi")
    for message, body, code in [
        (turn.question_id, {"rating": "up"}, "not_an_answer"),
        (turn.answer_id, {"rating": "sideways"}, "invalid_request"),
        (turn.answer_id, {"rating": "up", "comment": "x" * 4001}, "invalid_request"),
    ]:
        assert await user.refusal("PUT", f"/v1/messages/{message}/feedback", json=body) == (422, code)
    assert await feedback_in(user, turn) == [None, None]


async def test_another_user_can_neither_give_nor_remove_it(stack, user):
    turn = await user.ask("Hi")
    path, other = f"/v1/messages/{turn.answer_id}/feedback", stack.user(admin=True)
    await user.call("PUT", path, json={"rating": "up"})
    assert await other.refusal("PUT", path, json={"rating": "down"}) == (404, "not_found")
    assert await other.refusal("DELETE", path) == (404, "not_found")
    assert await feedback_in(user, turn) == [None, {"rating": "up", "comment": None, "share": False}]
