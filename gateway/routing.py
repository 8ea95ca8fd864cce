"""The door that every API route has: the caller is known before a body is read, and all text is storable."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from gateway.auth.authenticator import User
from gateway.bodies import JsonRequest
from gateway.state import Gateway
from shared.errors import Forbidden
from shared.service.app import bearer_token
from shared.service.requests import ErrorBody
from shared.text import clean_json

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused, and nothing was stored."},
    "503": {"model": ErrorBody, "description": "A store is away. Try again shortly."},
}


class _Route(APIRoute):
    async def identify(self, request: Request, gateway: Gateway) -> None:
        """This kind of route checks its caller itself."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def at_the_door(request: Request) -> Response:
            gateway, scope = await _gateway(request), request.scope
            await self.identify(request, gateway)
            scope["query_string"] = scope["query_string"].replace(b"%00", b"%EF%BF%BD")
            scope["path_params"] = clean_json(scope["path_params"])
            if self.body_field:
                request = JsonRequest(scope, request.receive)
                await request.load(gateway.settings)
            return await handle(request)

        return at_the_door


class _AuthenticatedRoute(_Route):
    async def identify(self, request: Request, gateway: Gateway) -> None:
        request.state.user = await gateway.authenticator.user_for(bearer_token(request))


def api_router(tag: str, *, authenticated: bool = True) -> APIRouter:
    return APIRouter(
        tags=[tag],
        route_class=_AuthenticatedRoute if authenticated else _Route,
        responses=_ERRORS,
        # For the OpenAPI document only.
        dependencies=[Depends(HTTPBearer(auto_error=False, description="An API key or a JWT."))],
    )


def require_admin(user: User, action: str) -> None:
    if not user.admin:
        raise Forbidden("admin_only", f"Only an admin may {action}.")


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _user(request: Request) -> User:
    user: User = request.state.user
    return user


CurrentGateway = Annotated[Gateway, Depends(_gateway)]
CurrentUser = Annotated[User, Depends(_user)]
