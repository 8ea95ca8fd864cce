"""Serves the web console's static files. They hold no secret, so they need no API key."""

from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from shared.settings import Settings

BUILT_FILES = Path(__file__).parent / "static"

NOT_BUILT = "The console is not built. Run `make console` in the checkout, then reload this page.\n"

# The console shows text from users, models and tools. Should any of it ever become markup, it can neither
# run nor reach another host than the identity service.
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "font-src 'self'",
    "img-src 'self' data: blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)


@dataclass(slots=True)
class IdentityService:
    """What the console needs for an OpenID Connect sign-in."""

    authority: str
    client_id: str
    scope: str
    audience: str


@dataclass(slots=True)
class SignInOptions:
    """The body of `/sign-in.json`, which the console reads without a key."""

    oidc: IdentityService | None


def mount_console(app: FastAPI, settings: Settings) -> None:
    """Adds `/`, `/assets/` and `/sign-in.json`. The console's own pages are told apart by URL fragment."""
    service = _identity_service(settings)
    urls = [service.authority, *settings.oidc_origins] if service else []
    origins = ("{0.scheme}://{0.netloc}".format(urlsplit(url)) for url in urls)
    headers = {
        "Content-Security-Policy": "; ".join([*POLICY, " ".join(["connect-src 'self'", *origins])]),
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    files = StaticFiles(directory=BUILT_FILES, check_dir=False)

    async def serve(path: str, request: Request, cache: str) -> Response:
        response = await files.get_response(path, request.scope)
        response.headers.update({**headers, "Cache-Control": cache})
        return response

    async def page(request: Request) -> Response:
        try:
            return await serve("index.html", request, "no-cache")
        except HTTPException:
            return PlainTextResponse(NOT_BUILT, status_code=503)

    async def asset(request: Request) -> Response:
        # An asset's name holds the hash of its content.
        return await serve(f"assets/{request.path_params['name']}", request, "max-age=31536000, immutable")

    async def sign_in(_: Request) -> Response:
        return JSONResponse(asdict(SignInOptions(service)), headers={"Cache-Control": "no-cache"})

    app.add_route("/sign-in.json", sign_in, methods=["GET"], include_in_schema=False)
    app.add_route("/", page, methods=["GET"], include_in_schema=False)
    app.add_route("/assets/{name}", asset, methods=["GET"], include_in_schema=False)


def _identity_service(settings: Settings) -> IdentityService | None:
    if not (settings.oidc_client_id and settings.jwt_issuer):
        return None
    return IdentityService(
        authority=settings.oidc_issuer or settings.jwt_issuer,
        client_id=settings.oidc_client_id,
        scope=settings.oidc_scope,
        audience=settings.jwt_audience or "",
    )
