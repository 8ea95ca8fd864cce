"""The checks that every API request passes before its route runs.

A gateway serves this description too: as a page that can try each route at `/docs`, and at `/openapi.json`.

- Send `Authorization: Bearer <API key or JWT>`. The caller is identified before the body is read. An admin
  acts within their organisation. An admin who is in none is the operator.
- Another user's id gets 404, like one that never existed.
- A body is JSON in UTF-8, whatever its content type. NUL and lone surrogates, which Postgres cannot store,
  become U+FFFD.
- Under `/v1`, an unknown query parameter gets 422. So does an unknown field of a body, except in the
  protocols that were made for other servers.
- A refused request stores nothing, and gets one of the [errors](errors.md).

A client that is generated from `/openapi.json` gets short names, such as `send_message` and `list_chats`. Its
functions parse one type of body, so start a turn with `stream: false` and `wait`. A stream comes as text, and
the JSON of each `data:` line fits the schema `Event`.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, TypeVar, get_type_hints

from fastapi import APIRouter, Depends, Query, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams

from gateway.auth.authenticator import User
from gateway.bodies import JsonRequest
from gateway.state import Gateway
from shared.errors import ApiError, Forbidden, Invalid, Unavailable
from shared.owners import check_org
from shared.service.app import bearer_token
from shared.service.requests import ErrorBody
from shared.text import clean_json
from shared.users import StaleKey

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused, and nothing was stored."},
    "503": {"model": ErrorBody, "description": "A store is unavailable. Try again shortly."},
}


_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Awaitable[Response]])
_Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_turn_starters: set[Callable[..., Any]] = set()


def starts_turns(endpoint: _Endpoint) -> _Endpoint:
    """Marks an endpoint that starts turns, which skips the caller's query and FastAPI's dependency solver.

    Its parameters must be among `request`, `gateway`, `user`, `body` and `idempotency_key`. Its user
    may not be verified yet, so it must call `accept` or `Authenticator.verify` before it changes anything.
    """
    _turn_starters.add(endpoint)
    return endpoint


class _Route(APIRoute):
    async def identify(self, request: Request, gateway: Gateway) -> None:
        """Does nothing, since a route of this kind identifies its caller itself."""

    def get_route_handler(self) -> _Handler:
        handle = super().get_route_handler()
        parameters = get_flat_params(self.dependant)
        known = [each.alias for each in parameters if isinstance(each.field_info, params.Query)]
        if self.endpoint in _turn_starters:
            handle = _verifying_key(_calling_directly(self.endpoint, handle))

        async def check_and_handle(request: Request) -> Response:
            gateway, scope = await _gateway(request), request.scope
            await self.identify(request, gateway)
            scope["query_string"] = scope["query_string"].replace(b"%00", b"%EF%BF%BD")
            scope["path_params"] = clean_json(scope["path_params"])
            try:
                # Other protocols' clients were made for other servers, and may add parameters of their own.
                if scope["query_string"] and self.path.startswith("/v1/"):
                    _refuse_unknown_parameters(scope["query_string"], known)
                if self.body_field:
                    request = JsonRequest(scope, request.receive)
                    await request.load(gateway.settings)
            except ApiError:
                if self.endpoint in _turn_starters:
                    await _identify(request, gateway)
                raise
            return await handle(request)

        return check_and_handle


class AuthenticatedRoute(_Route):
    async def identify(self, request: Request, gateway: Gateway) -> None:
        await _identify(request, gateway, may_defer=self.endpoint in _turn_starters)


async def _identify(request: Request, gateway: Gateway, *, may_defer: bool = False) -> None:
    request.state.user = await gateway.authenticator.user_for(bearer_token(request), may_defer=may_defer)


def _verifying_key(handle: _Handler) -> _Handler:
    """Wraps a handler so that its caller is verified before any response or error is sent."""

    async def handle_and_verify(request: Request) -> Response:
        gateway = await _gateway(request)
        try:
            try:
                response = await handle(request)
            except (ApiError, RequestValidationError) as error:
                if not isinstance(error, Unavailable):
                    await gateway.authenticator.verify(request.state.user)
                raise
            await gateway.authenticator.verify(request.state.user)
            return response
        except StaleKey:
            await _identify(request, gateway)
        return await handle(request)

    return handle_and_verify


def _calling_directly(endpoint: Callable[..., Awaitable[Response]], through_fastapi: _Handler) -> _Handler:
    hints = get_type_hints(endpoint, include_extras=True)
    adapters: dict[str, TypeAdapter[Any]] = {
        name: TypeAdapter(hints[name]) for name in ("body", "idempotency_key") if name in hints
    }

    async def call(request: Request) -> Response:
        given = {"body": await request.json(), "idempotency_key": request.headers.get("idempotency-key")}
        try:
            arguments = {name: adapter.validate_python(given[name]) for name, adapter in adapters.items()}
        except ValidationError:
            # So that the refusal is worded as on every other route.
            return await through_fastapi(request)
        if "request" in hints:
            arguments["request"] = request
        return await endpoint(gateway=await _gateway(request), user=request.state.user, **arguments)

    return call


def api_router(
    tag: str, *, authenticated: bool = True, route_class: type[APIRoute] = AuthenticatedRoute
) -> APIRouter:
    return APIRouter(
        tags=[tag],
        route_class=route_class if authenticated else _Route,
        responses=_ERRORS,
        # For the OpenAPI document only.
        dependencies=[Depends(HTTPBearer(auto_error=False, description="An API key or a JWT."))],
    )


def require_admin(user: User, action: str, setting: str | None = None) -> None:
    if not user.admin:
        raise Forbidden("admin_only", f"Only an admin may {action}.", setting=setting)


def require_operator(user: User, action: str) -> None:
    if not user.operator:
        raise Forbidden("operator_only", f"Only the operator may {action}.")


def org_in_reach(user: User, named: str | None) -> str | None:
    """Returns the organisation that a request is about: the caller's own, or any that an operator names.

    For an operator who names none it returns None. A report then covers everyone, and a user's name means the
    user of that name who is in no organisation.
    """
    if named is None or named == user.org:
        return user.org
    require_operator(user, "name another organisation")
    return check_org(named)


def administered_org(user: User, named: str | None, action: str) -> str:
    """Returns the one organisation that an admin acts on: their own, or the one that the operator names."""
    require_admin(user, action)
    if org := org_in_reach(user, named):
        return org
    raise Invalid("org_required", f"To {action}, name the organisation with `?org=`.")


def _refuse_unknown_parameters(query: bytes, known: list[str]) -> None:
    for name in QueryParams(query):
        if name not in known:
            message = (
                f"`{name[:200]}` is not a parameter of this route. It takes: {', '.join(known) or 'none'}."
            )
            raise Invalid("invalid_request", message)


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _user(request: Request) -> User:
    user: User = request.state.user
    return user


CurrentGateway = Annotated[Gateway, Depends(_gateway)]
CurrentUser = Annotated[User, Depends(_user)]
# Pass it to `org_in_reach`.
NamedOrg = Annotated[str | None, Query(description="The organisation that is meant. For the operator.")]
