"""Which signing algorithms a key in an identity service's key set is used with."""

import jwt
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import RSAAlgorithm


async def test_an_rsa_key_takes_every_rsa_algorithm_unless_it_names_one(new_stack):
    key = rsa.generate_private_key(65537, 2048)
    public = RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)

    async def key_set(_request):
        unusable = [{"kty": "unknown"}, "text"]
        keys = [public | {"kid": "any"}, public | {"kid": "named", "alg": "RS256"}]
        return web.json_response({"keys": [*unusable, *keys]})

    async def status(kid, algorithm, key=key):
        token = jwt.encode(
            {"sub": "ada", "exp": 2**32, "iss": "idp", "aud": "chat"}, key, algorithm, {"kid": kid}
        )
        headers = {"Authorization": f"Bearer {token}"}
        return (await stack.http.get(f"{stack.gateways[0].url}/v1/me", headers=headers)).status_code

    service = web.Application()
    service.router.add_get("/jwks", key_set)
    async with TestServer(service) as server:
        trust = {"jwks_url": str(server.make_url("/jwks")), "jwt_issuer": "idp", "jwt_audience": "chat"}
        stack = await new_stack(workers=0, **trust)
        for algorithm in ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"):
            assert await status("any", algorithm) == 200, algorithm
        assert (await status("named", "RS256"), await status("named", "PS256")) == (200, 401)
        assert await status("any", "PS256", rsa.generate_private_key(65537, 2048)) == 401
        assert await status("any", "ES256", ec.generate_private_key(ec.SECP256R1())) == 401
