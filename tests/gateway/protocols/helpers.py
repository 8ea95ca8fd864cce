from tests.support.waiting import eventually

BREAK = "\n\n[The answer starts again.]\n\n"


def history_of(request):
    """What the model was given, less the system message."""
    return [(each["role"], each["content"]) for each in request.body["messages"][1:]]


async def ended(user, turn_id):
    """The turn's status, once it has ended."""

    async def status():
        status = (await user.get(f"/v1/turns/{turn_id}"))["status"]
        return status not in ("queued", "running") and status

    return await eventually(status)


async def all_hung_up(stack):
    """Wait until the gateways have seen every reader go."""
    await eventually(lambda: not any(each.app.state.gateway.relay._readers for each in stack.gateways))
