"""Which organisation a caller is in, and who is an admin or the operator."""

import itertools

import asyncpg
import pytest
from sqlalchemy import literal, select

from gateway.auth.keys import create_key
from shared.db.migrate import migrate
from shared.db.owner_columns import name_in
from shared.db.tables import api_keys
from shared.owners import name_of, org_key, org_of, owner_key
from tests.gateway.test_auth import identity_service, who
from tests.stored.test_releases import RELEASES, restore
from tests.support.client import token_for

TENANT = "72f988bf-0000-41af-91ab-2d7cd011db47"
# For each service: its settings, a member's claims, what an admin's have besides, and the organisation.
SERVICES = {
    "auth0": (
        {"jwt_audience": "chat", "jwt_org_claim": "org_id", "jwt_admin_claim": "permissions=anabranch:admin"},
        {"aud": ["chat", "https://idp/userinfo"], "org_id": "org_9yb", "scope": "openid anabranch:admin"},
        {"permissions": ["anabranch:admin"]},
        "org_9yb",
    ),
    "keycloak": (
        {
            "jwt_required_claims": ["azp=chat"],
            "jwt_org_claim": "organization",
            "jwt_admin_claim": "realm_access.roles=admin",
        },
        {"aud": "account", "azp": "chat", "organization": ["acme"], "realm_access": {"roles": ["member"]}},
        {"organization": {"acme": {"id": "42c3"}}, "realm_access": {"roles": ["member", "admin"]}},
        "acme",
    ),
    "entra": (
        {
            "jwt_issuer": "https://login.example/{org}/v2.0",
            "jwt_audience": "chat",
            "jwt_org_claim": "tid",
            "jwt_admin_claim": "roles=Admin",
        },
        {"iss": f"https://login.example/{TENANT}/v2.0", "aud": "chat", "tid": TENANT, "scp": "chat Admin"},
        {"roles": ["Admin"]},
        TENANT,
    ),
    "clerk": (
        {
            "jwt_required_claims": ["azp=https://app.example"],
            "jwt_org_claim": "o.id",
            "jwt_admin_claim": "o.rol=admin",
        },
        {"azp": "https://app.example", "nbf": 1, "o": {"id": "org_2x", "rol": "member", "slg": "acme"}},
        {"o": {"id": "org_2x", "rol": "admin", "slg": "acme"}},
        "org_2x",
    ),
    "cognito": (
        {
            "jwt_required_claims": ["client_id=chat", "token_use=access"],
            "jwt_org_claim": "custom:org",
            "jwt_admin_claim": "cognito:groups=admins",
        },
        {"client_id": "chat", "token_use": "access", "custom:org": "acme", "cognito:groups": ["staff"]},
        {"cognito:groups": ["staff", "admins"]},
        "acme",
    ),
}


async def caller(stack, token):
    me = await who(stack, token)
    return me if isinstance(me, tuple) else [me[name] for name in ("user_id", "org", "admin", "operator")]


@pytest.mark.parametrize("service", SERVICES)
async def test_an_identity_services_token_names_the_organisation_and_its_admins(new_stack, service):
    settings, member, admin, org = SERVICES[service]
    async with identity_service() as (trust, sign):
        stack = await new_stack(workers=0, **trust | settings)
        assert await caller(stack, sign(member)) == ["ada", org, False, False]
        assert await caller(stack, sign(member | admin)) == ["ada", org, True, False]
        assert await caller(stack, sign(member | {"iss": "https://login.example/other/v2.0"})) == (
            401,
            "invalid_token",
        )

        claim = settings["jwt_org_claim"].split(".")[0]
        without = {name: value for name, value in (member | admin).items() if name != claim}
        expected = (401, "invalid_token") if service == "entra" else ["ada", None, False, False]
        assert await caller(stack, sign(without)) == expected


async def test_a_claim_must_name_one_organisation_or_none(new_stack):
    stack = await new_stack(workers=0, jwt_org_claim="org_id")
    assert await caller(stack, token_for("ada", org_id=42)) == ["ada", "42", False, False]
    assert await caller(stack, token_for("ada", org_id=0)) == ["ada", "0", False, False]
    for none in (None, "", [], {}):
        assert await caller(stack, token_for("ada", admin=True, org_id=none)) == ["ada", None, False, False]
    for bad in (["a", "b"], {"a": {}, "b": {}}, True, False, 1.5, [["a"]], [""], "a\x1fb", "a\0", "a" * 129):
        assert await caller(stack, token_for("ada", org_id=bad)) == (401, "invalid_token"), bad


async def test_without_the_setting_only_a_key_has_an_organisation(new_stack):
    stack = await new_stack(workers=0)
    assert await caller(stack, token_for("ada", admin=True, org_id="acme")) == ["ada", None, True, True]
    async with stack.gateways[0].app.state.gateway.db.transaction() as conn:
        key = await create_key(conn, "ada", admin=True, org="acme")
    assert await caller(stack, key) == ["ada", "acme", True, False]


async def test_no_name_forges_another_owners_key(backends):
    names = ["".join(each) for size in (1, 2, 3) for each in itertools.product("a\x1f", repeat=size)]
    callers = list(itertools.product(names, [None, "a", "aa"]))
    keys = [owner_key(name, org) for name, org in callers]
    assert [(name_of(key), org_of(key)) for key in keys] == callers
    assert not {"", org_key("a"), org_key("aa")} & set(keys)
    assert owner_key("team/zoë") == "team/zoë"

    async with backends.db.transaction() as conn:
        for (name, org), key in zip(callers, keys, strict=True):
            await create_key(conn, name, org=org)
            assert await conn.scalar(select(name_in(literal(key)))) == name
        stored = await conn.execute(select(api_keys.c.user_id, api_keys.c.org))
    assert {tuple(row) for row in stored} == {(key, org_of(key)) for key in keys}


async def test_an_upgrade_keeps_a_name_with_the_separator_out_of_every_organisation(new_database):
    await restore(RELEASES[0], url := await new_database(empty=True))
    forged, sql = owner_key("ada", "acme"), await asyncpg.connect(url)
    await sql.execute("INSERT INTO note_owners (owner) VALUES ($1)", forged)
    columns = [(table, "user_id") for table in ("chats", "turns", "ledger", "api_keys")] + [
        ("notes", "owner")
    ]
    for table, column in columns:
        await sql.execute(f"UPDATE {table} SET {column} = $1 WHERE {column} = 'user'", forged)

    await migrate(url)
    for table, column in [*columns, ("note_owners", "owner"), ("note_tasks", "owner")]:
        keys = {key for (key,) in await sql.fetch(f"SELECT {column} FROM {table}")}
        assert owner_key(forged) in keys and forged not in keys, table
    await sql.close()
