"""Serves `/docs`, the Swagger UI page for the API, from the gateway's own files."""

from functools import cache
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from gateway.openapi import completed

_QUESTION = "What is an anabranch?"
# Without these the page makes up a value for every field, such as the id of a chat that does not exist.
_EXAMPLE_BODIES: dict[tuple[str, str], dict[str, Any]] = {
    ("post", "/v1/turns"): {"message": _QUESTION},
    ("post", "/v1/messages/{message_id}/edit"): {"message": "What is a billabong?"},
    ("post", "/v1/messages/{message_id}/regenerate"): {"metadata": {"reason": "too long"}},
    ("post", "/v1/turns/{turn_id}/abort"): {"keep": False},
    ("post", "/v1/turns/{turn_id}/resume"): {"calls": [{"id": "call_1", "approve": True}]},
    ("post", "/v1/chats"): {"title": "Rivers"},
    ("patch", "/v1/chats/{chat_id}"): {"title": "Rivers and lakes"},
    ("post", "/v1/chats/{chat_id}/shares"): {"audience": "org", "expires_in": 86400},
    ("post", "/v1/memories"): {"text": "Lives by the Murray."},
    ("post", "/v1/schedules"): {"message": _QUESTION, "cron": "0 9 * * MON", "timezone": "Europe/Paris"},
    ("patch", "/v1/schedules/{schedule_id}"): {"paused": True},
    ("put", "/v1/agents/{name}"): {"description": "Knows rivers", "prompt": "You are a hydrologist."},
    ("post", "/v1/agents/{name}/publish"): {"version": 1},
    ("put", "/v1/models/{name}"): {
        "id": "mistral-large-latest",
        "base_url": "https://api.mistral.ai/v1",
        "api_key": "THE-PROVIDERS-KEY",
    },
    ("post", "/v1/replays"): {"agent": "default", "turns": ["00000000-0000-0000-0000-000000000000"]},
    ("put", "/v1/orgs/{org}"): {"retention_days": 365, "public_shares": False},
    ("patch", "/v1/users/{user_id}"): {"groups": ["sales"]},
    ("post", "/v1/keys"): {"user": "ada", "name": "laptop", "expires_in": 86400},
    ("put", "/v1/orgs/{org}/limits"): {"tokens_per_day": 50_000_000, "live_turns": 50},
    ("put", "/v1/users/{user_id}/limits"): {"tokens_per_day": 200_000},
    ("post", "/api/chat"): {"message": _QUESTION, "sessionId": "rivers"},
    ("post", "/api/ai-sdk"): {
        "id": "rivers",
        "messages": [{"role": "user", "parts": [{"type": "text", "text": _QUESTION}]}],
    },
    ("post", "/api/ag-ui"): {
        "threadId": "lakes",
        "runId": "1",
        "messages": [{"id": "1", "role": "user", "content": _QUESTION}],
    },
    ("post", "/v1/chat/completions"): {"messages": [{"role": "user", "content": _QUESTION}]},
    ("post", "/v1/responses"): {"input": _QUESTION},
    ("post", "/v1/responses/compact"): {"model": "default", "input": _QUESTION},
}

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Anabranch API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/assets/swagger-ui.css">
<div id="api"></div>
<script src="docs/assets/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
"""
_START = 'SwaggerUIBundle({url: "openapi.json", dom_id: "#api", deepLinking: true, validatorUrl: null});'
# This origin also holds the console's key, so the page runs only our files and can reach no other host.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}


def mount_api_docs(app: FastAPI) -> None:
    """Adds `/docs`, and completes the OpenAPI document, example bodies included."""
    describe, assets = app.openapi, StaticFiles(packages=[("fastapi_offline", "static")])

    @cache
    def with_examples() -> dict[str, Any]:
        document = completed(describe())
        for (method, path), body in _EXAMPLE_BODIES.items():
            document["paths"][path][method]["requestBody"]["content"]["application/json"]["example"] = body
        return document

    async def page(_request: Request) -> Response:
        return HTMLResponse(_PAGE, headers=_HEADERS)

    async def start(_request: Request) -> Response:
        return Response(_START, media_type="text/javascript")

    async def asset(request: Request) -> Response:
        return await assets.get_response(request.path_params["name"], request.scope)

    app.openapi = with_examples  # type: ignore[method-assign]
    app.add_route("/docs", page, include_in_schema=False)
    app.add_route("/docs/start.js", start, include_in_schema=False)
    app.add_route("/docs/assets/{name}", asset, include_in_schema=False)
