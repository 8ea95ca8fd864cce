import time
from contextlib import asynccontextmanager

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from gateway.auth.keys import create_key, list_keys, revoke_key
from tests.support.client import token_for


async def who(stack, token):
    response = await stack.http.get(
        f"{stack.gateways[0].url}/v1/me", headers={"Authorization": f"Bearer {token}"}
    )
    if response.is_error:
        return response.status_code, response.json()["error"]["code"]
    return {name: response.json()[name] for name in ("user_id", "admin", "org", "operator")}


async def test_a_key_works_until_it_is_revoked_and_is_never_stored(stack):
    db = stack.gateways[0].app.state.gateway.db
    async with db.transaction() as conn:
        key = await create_key(conn, "ada", admin=True)
    assert await who(stack, key) == {"user_id": "ada", "admin": True, "org": None, "operator": True}
    assert key not in str(await stack.sql.fetch("SELECT * FROM api_keys"))

    async with db.transaction() as conn:
        (listed,) = (await list_keys(conn, None, "ada", 10, None)).items
    assert await who(stack, listed.id) == (401, "invalid_key")
    async with db.transaction() as conn:
        assert [await revoke_key(conn, listed.id) for _ in range(2)] == [True, False]
    assert await who(stack, key) == (401, "invalid_key")


@pytest.mark.parametrize(
    ("scope", "admin"),
    [("read admin", True), (["admin"], True), ("administrator", False), ({"admin": 1}, False)],
)
async def test_a_jwt_names_the_user_and_may_make_an_admin(stack, scope, admin):
    token = token_for("ada", scope=scope, aud="the host's own", iat=int(time.time()) + 5)
    assert await who(stack, token) == {"user_id": "ada", "admin": admin, "org": None, "operator": admin}


@pytest.mark.parametrize(
    ("token", "code"),
    [
        (token_for("ada", exp=1), "token_expired"),
        (token_for("ada", exp=None), "invalid_token"),
        (token_for("ada", sub=None), "invalid_token"),
        (token_for(""), "invalid_token"),
        (token_for("a\0b"), "invalid_token"),
        (token_for("a" * 256), "invalid_token"),
        (jwt.encode({"sub": "ada", "exp": 2**32}, "another secret, just as long as ours"), "invalid_token"),
        (jwt.encode({"sub": "ada", "exp": 2**32}, None, "none"), "invalid_token"),
        ("a.b.c", "invalid_token"),
        ("nonsense", "invalid_key"),
    ],
    ids=range(10),
)
async def test_a_bad_token_is_refused(stack, token, code):
    assert await who(stack, token) == (401, code)


async def test_a_key_set_is_fetched_once_and_needs_its_issuer_and_audience(new_stack):
    key, fetches = ec.generate_private_key(ec.SECP256R1()), []

    async def key_set(request):
        fetches.append(request)
        return web.json_response(
            {"keys": [ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "one"}]}
        )

    def signed(kid="one", key=key, algorithm="ES256", **changes):
        claims = {"sub": "ada", "exp": 2**32, "iss": "idp", "aud": "chat"} | changes
        return jwt.encode(claims, key, algorithm, {"kid": kid})

    provider = web.Application()
    provider.router.add_get("/jwks", key_set)
    async with Server(provider) as server:
        url = str(server.make_url("/jwks"))
        stack = await new_stack(
            workers=0, jwt_secret=None, jwks_url=url, jwt_issuer="idp", jwt_audience="chat"
        )
        assert await who(stack, signed()) == {
            "user_id": "ada",
            "admin": False,
            "org": None,
            "operator": False,
        }
        strangers = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP384R1())
        for token in (
            signed(iss="other"),
            signed(aud="other"),
            signed(kid="two"),
            signed(key=strangers[0]),
            signed(key=strangers[1], algorithm="ES384"),
            signed(key="x" * 32, algorithm="HS256"),
        ):
            assert await who(stack, token) == (401, "invalid_token")
    assert len(fetches) == 1


@asynccontextmanager
async def identity_service():
    """Gives the settings that trust it, and a function that signs claims as it would."""
    key = ec.generate_private_key(ec.SECP256R1())

    async def key_set(request):
        return web.json_response(
            {"keys": [ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "k"}]}
        )

    def sign(claims):
        return jwt.encode({"sub": "ada", "exp": 2**32, "iss": "idp"} | claims, key, "ES256", {"kid": "k"})

    service = web.Application()
    service.router.add_get("/jwks", key_set)
    async with Server(service) as server:
        yield {"jwks_url": str(server.make_url("/jwks")), "jwt_issuer": "idp"}, sign


async def test_with_a_key_set_only_the_admin_claim_makes_an_admin(new_stack):
    async with identity_service() as (trust, sign):
        stack = await new_stack(workers=0, **trust, jwt_audience="chat")
        assert not (await who(stack, sign({"aud": "chat", "scope": "admin"})))["admin"]
        assert (await who(stack, token_for("ada", admin=True, aud="chat", iss="idp")))["admin"]

        for rule, grants, lookalike in [
            ("permissions=chat:admin", {"permissions": ["chat:admin"]}, {"permissions": ["chat:admins"]}),
            ("realm_access.roles=admin", {"realm_access": {"roles": ["admin"]}}, {"realm_access": "admin"}),
            ("https://a.example/roles=admin", {"https://a.example/roles": ["admin"]}, {"roles": ["admin"]}),
            ("https://a.example/app.role=x", {"https://a.example/app": {"role": "x"}}, {"role": "x"}),
            ("o.rol=admin", {"o": {"rol": "admin"}}, {"o": {"rol": "not admin"}}),
            ("scp=admin", {"scp": "read admin"}, {"scp": "readadmin"}),
            ("is_admin=true", {"is_admin": True}, {"is_admin": False}),
        ]:
            stack.gateways.clear()
            await stack.add_gateway(jwt_admin_claim=rule)
            assert (await who(stack, sign({"aud": "chat"} | grants)))["admin"], rule
            assert not (await who(stack, sign({"aud": "chat", "scope": "admin"} | lookalike)))["admin"], rule
        assert not (await who(stack, token_for("ada", admin=True, aud="chat", iss="idp")))["admin"]


async def test_a_token_without_an_audience_is_bound_by_the_required_claims(new_stack):
    async with identity_service() as (trust, sign):
        required = "client_id=web, client_id=phone, token_use=access"
        stack = await new_stack(workers=0, **trust, jwt_required_claims=required)
        for client in "web", "phone":
            token = sign({"client_id": client, "token_use": "access"})
            assert await who(stack, token) == {
                "user_id": "ada",
                "admin": False,
                "org": None,
                "operator": False,
            }
        for claims in {}, {"client_id": "web"}, {"client_id": "other", "token_use": "access"}:
            assert await who(stack, sign(claims)) == (401, "invalid_token")


async def test_the_issuers_clock_may_be_a_little_off(stack):
    now, ada = int(time.time()), {"user_id": "ada", "admin": False, "org": None, "operator": False}
    assert await who(stack, token_for("ada", nbf=now + 20)) == ada
    assert await who(stack, token_for("ada", exp=now - 2)) == ada
    assert await who(stack, token_for("ada", nbf=now + 120)) == (401, "invalid_token")
    assert await who(stack, token_for("ada", exp=now - 60)) == (401, "token_expired")


async def test_cors_is_off_by_default_and_covers_errors_when_on(stack, new_stack):
    origin = {"Origin": "https://app.example"}
    assert "access-control-allow-origin" not in (await stack.user().request("GET", "/v1/me", origin)).headers

    user = (await new_stack(workers=0, cors_origins="https://app.example/, https://other.example")).user()
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for method, path, headers, status in [
        ("OPTIONS", "/v1/turns", asking, 200),
        ("GET", "/v1/me", {"Authorization": "none"}, 401),
        ("GET", "/nowhere", {}, 404),
    ]:
        response = await user.request(method, path, origin | headers)
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (
            status,
            origin["Origin"],
        )
