"""What the gateway tells the console about signing in, and which hosts it lets the console call."""

import pytest
from fastapi import FastAPI
from httpx import ASGITransport, AsyncClient
from pydantic import ValidationError

from gateway import console
from shared.settings import Settings

ISSUER = "https://id.example/realms/acme"
JWKS = {"jwks_url": f"{ISSUER}/keys", "jwt_issuer": ISSUER, "jwt_audience": "chat"}
SERVICE = {"authority": ISSUER, "client_id": "console", "scope": "openid offline_access", "audience": "chat"}


@pytest.mark.parametrize(
    ("settings", "service", "callable_hosts"),
    [
        (JWKS, None, "'self'"),
        (
            JWKS | {"oidc_client_id": "console", "oidc_origins": "https://tokens.example:8443/"},
            SERVICE,
            "'self' https://id.example https://tokens.example:8443",
        ),
    ],
)
async def test_the_page_may_call_only_a_service_that_it_signs_in_with(
    tmp_path, monkeypatch, settings, service, callable_hosts
):
    (tmp_path / "index.html").write_text("The console")
    monkeypatch.setattr(console, "BUILT_FILES", tmp_path)
    console.mount_console(app := FastAPI(), Settings(**settings))
    async with AsyncClient(transport=ASGITransport(app), base_url="http://gateway") as http:
        assert (await http.get("/sign-in.json")).json() == {"oidc": service}
        policy = (await http.get("/")).headers["Content-Security-Policy"]
    assert f"connect-src {callable_hosts}" in policy.split("; ")


@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        ({}, "JWKS_URL"),
        (JWKS | {"jwt_issuer": "https://id.example/{org}", "jwt_org_claim": "tid"}, "OIDC_ISSUER"),
    ],
)
def test_a_sign_in_that_could_not_work_stops_the_start(settings, missing):
    with pytest.raises(ValidationError, match=f"needs ANABRANCH_{missing}"):
        Settings(oidc_client_id="console", **settings)
