import sys
from pathlib import Path

SHOP = Path(__file__).with_name("shop_server.py")


def shop_settings(calls):
    calls.touch()
    return {"command": sys.executable, "args": [str(SHOP), str(calls)]}


async def decide(user, turn_id, *calls):
    return await user.post(f"/v1/turns/{turn_id}/resume", calls=list(calls))


def approval(call, approve=True, **fields):
    return {"id": call["id"], "approve": approve, **fields}


def results(turn):
    """The tool messages of an answer, from its events or its last `reset`."""
    found = {}
    for event in turn.events:
        if event["type"] == "reset":
            found = {
                each["tool_call_id"]: each["content"] for each in event["messages"] if each["role"] == "tool"
            }
        elif event["type"] == "tool_call_result":
            found[event["id"]] = event["content"]
    return found


def offered(request):
    return [tool["function"]["name"] for tool in request.body.get("tools", ())]
