"""Serves the web console's static files. They hold no secret, so they need no API key."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

BUILT_FILES = Path(__file__).parent / "static"

NOT_BUILT = "The console is not built. Run `make console` in the checkout, then reload this page.\n"

# The console shows text from users, models and tools. Should any of it ever become markup, it can neither
# run nor reach another host.
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "font-src 'self'",
    "img-src 'self' data: blob:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def mount_console(app: FastAPI) -> None:
    """Adds `/` and `/assets/`. The console routes by URL fragment, so it takes no other path from the API."""
    files = StaticFiles(directory=BUILT_FILES, check_dir=False)

    async def serve(path: str, request: Request, cache: str) -> Response:
        response = await files.get_response(path, request.scope)
        response.headers.update({**HEADERS, "Cache-Control": cache})
        return response

    async def page(request: Request) -> Response:
        try:
            return await serve("index.html", request, "no-cache")
        except HTTPException:
            return PlainTextResponse(NOT_BUILT, status_code=503)

    async def asset(request: Request) -> Response:
        # An asset's name holds the hash of its content.
        return await serve(f"assets/{request.path_params['name']}", request, "max-age=31536000, immutable")

    app.add_route("/", page, methods=["GET"], include_in_schema=False)
    app.add_route("/assets/{name}", asset, methods=["GET"], include_in_schema=False)
