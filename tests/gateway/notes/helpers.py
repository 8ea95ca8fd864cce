import asyncio
from urllib.parse import quote

import httpx

import indexer.app
from tests.support.waiting import eventually


def url_of(path):
    return f"/v1/notes/{quote(path)}"


async def put(user, path, content, **params):
    return await user.call("PUT", url_of(path), content=content, params=params)


async def revisions(user, path):
    return (await user.call("GET", "/v1/note-revisions", params={"path": path}))["items"]


async def settled(user, seconds=60):
    async def index_if_settled():
        index = await user.get("/v1/index")
        return await asyncio.sleep(0.05) if index["pending"] else index

    return await eventually(index_if_settled, seconds)


async def indexed(user, notes):
    for path, content in notes.items():
        await put(user, path, content)
    return await settled(user)


async def found(user, query, field="path", **params):
    return [hit[field] for hit in (await user.get("/v1/search", q=query, **params))["items"]]


async def add_indexer(stack, **changes):
    """At the address that the stack's gateways and workers know."""
    return await stack.add(indexer.app.create_app, httpx.URL(stack.settings.indexer_url).port, **changes)


async def no_tasks(sql):
    async def none_left():
        return not await sql.fetchval("SELECT count(*) FROM note_tasks")

    await eventually(none_left, 30)
