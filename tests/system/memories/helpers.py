import re

from anabranch.testing.steps import Call


async def teach(user, model, fact, **body):
    model.script(Call("remember", {"fact": fact}), "Kept.")
    return await user.ask("Keep this in mind.", **body)


async def listed(user):
    return {each["text"]: each for each in (await user.get("/v1/memories"))["items"]}


def memories_in(body):
    """The texts of the memories in a model request."""
    said = "\n".join(each["content"] or "" for each in body["messages"])
    return re.findall(r"^- [0-9a-f-]{36}: (.*)$", said, re.MULTILINE)


async def recalled(user, model, **body):
    """The memories that the model is sent for a new question."""
    await user.ask("What do you know?", **body)
    return memories_in(model.requests[-1].body)


def offered(model):
    return {each["function"]["name"] for each in model.requests[-1].body.get("tools", ())}


async def search(user, query, **params):
    return await user.get("/v1/search", q=query, **{"in": "chats"}, **params)


async def found(user, query, field="message_id", **params):
    """What keywords find. Vectors find something for any query."""
    return [hit[field] for hit in (await search(user, query, mode="keywords", **params))["items"]]
