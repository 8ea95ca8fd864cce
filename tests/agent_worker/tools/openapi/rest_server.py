"""A REST API in the test's event loop, which writes down its requests, and the documents that describe it."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from anabranch.local.ports import free_port

TEXT = {"type": "string"}


def parameter(name, place, schema=TEXT, **fields):
    return {"name": name, "in": place, "schema": schema, **fields}


def body(schema, media_type="application/json"):
    return {"required": True, "content": {media_type: {"schema": schema}}}


def document(paths, version="3.1.0", **components):
    return {
        "openapi": version,
        "info": {"title": "Test", "version": "1"},
        "paths": paths,
        "components": components,
    }


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


TASKS = document(
    {
        "/tasks": {
            "get": {
                "operationId": "list_tasks",
                "parameters": [
                    parameter("q", "query"),
                    parameter("$top", "query", {"type": "integer"}),
                    parameter("tag", "query", {"type": "array"}),
                    parameter("ids", "query", {"type": "array"}, explode=False),
                    parameter("where", "query", {"type": "object"}, style="deepObject"),
                    parameter("X-Tenant", "header"),
                    parameter("session", "cookie"),
                ],
            },
            "post": {"operationId": "create_task", "requestBody": body(ref("Task"))},
        },
        "/tasks/export": {"get": {"operationId": "export"}},
        "/tasks/{id}": {
            "parameters": [{"$ref": "#/components/parameters/id"}],
            "get": {"operationId": "get_task"},
            "put": {
                "operationId": "put_task",
                "requestBody": body({"properties": {"id": TEXT}}, "application/x-www-form-urlencoded"),
            },
        },
    },
    parameters={"id": parameter("id", "path", required=True)},
    schemas={
        "Task": {
            "type": "object",
            "properties": {"title": TEXT, "steps": {"type": "array", "items": ref("Task")}},
            "required": ["title"],
        }
    },
) | {"servers": [{"url": "http://127.0.0.1:1/never"}]}


def large_document(count):
    """Has `count` operations: for each of count / 2 kinds of thing, one that reads and one that creates."""
    paths = {
        f"/kind{n}": {
            "get": {"operationId": f"listKind{n}", "summary": f"Lists the things of kind{n}."},
            "post": {
                "operationId": f"createKind{n}",
                "summary": "Adds one.",
                "requestBody": body(ref("Task")),
            },
        }
        for n in range(count // 2)
    }
    return document(paths, **TASKS["components"])


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: str

    token = property(lambda self: self.headers["authorization"].removeprefix("Bearer "))


class RestServer:
    def __init__(self):
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.documents = {"tasks": TASKS, "twenty": large_document(20), "thousand": large_document(1000)}
        self.clear()

    def clear(self):
        self.requests = []
        self.respond = lambda _: web.json_response({"ok": True})
        self.release = asyncio.Event()
        self.release.set()

    def settings(self, name="tasks", **fields):
        return {"spec": f"{self.url}/documents/{name}", "base_url": f"{self.url}/api", **fields}

    @asynccontextmanager
    async def running(self):
        runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self._port).start()
            yield self
        finally:
            await runner.cleanup()

    async def _handle(self, request):
        if request.path.startswith("/documents/"):
            found = self.documents.get(request.path.removeprefix("/documents/"))
            return web.Response(text=json.dumps(found), status=200 if found else 404)
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append(Received(request.method, request.raw_path, headers, await request.text()))
        await self.release.wait()
        return self.respond(request)
