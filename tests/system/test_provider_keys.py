"""A provider's key, the operator's or a tenant's, appears in nothing that the services give out or store."""

import asyncio
import base64
import io
from uuid import uuid4
from zipfile import ZipFile

import pytest

from anabranch.local import postgres
from anabranch.testing.steps import Refuse
from tests.agent_worker.portability.helpers import exported
from tests.agent_worker.tools.test_credentials import all_in_redis
from tests.deploy.programs import from_conda_forge, output_of
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.system.test_traces import receiver

TENANTS_KEY, OPERATORS_KEY = (f"sk-{uuid4().hex}" for _ in range(2))


def replies_quoting(key):
    said = f"The key {key} may not."
    in_the_stream = ["So far", Refuse(400, said)]
    return ["Fine.", in_the_stream, *(Refuse(status, said) for status in (400, 401, 403, 404, 429, 500))]


@pytest.mark.slow
async def test_a_provider_key_is_in_no_reply_log_trace_export_or_dump(
    new_stack, model, tmp_path, monkeypatch
):
    stores = await new_stack(gateways=0, workers=0)
    pg_dump = await asyncio.to_thread(from_conda_forge, "pg_dump", postgres.PACKAGE)
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    settings = stack_settings(model) | {
        "database_url": stores.settings.database_url,
        "redis_url": stores.settings.redis_url,
        "openai_api_key": OPERATORS_KEY,
        "credentials_key": "k" * 32,
        "org_model_urls": model.url,
        "jwt_org_claim": "org_id",
        "model_retries": 0,
        "log_level": "debug",
    }
    async with receiver(monkeypatch) as spans, Cluster(tmp_path, **settings) as cluster:
        await cluster.start("gateway", "worker")
        admin, replies = cluster.user("boss", admin=True, org="acme"), []
        good = {"base_url": model.url, "api_key": TENANTS_KEY}
        for body, status in (
            (good | {"api_key": f"Bearer {TENANTS_KEY}"}, 422),
            (good | {"api_key": [TENANTS_KEY]}, 422),
            ({"api_key": TENANTS_KEY}, 422),
            (good | {"max_output_tokens": 10**9}, 422),
            (good, 200),
        ):
            response = await admin.request("PUT", "/v1/models/own", json=body)
            assert response.status_code == status
            replies.append(response.text)
        await admin.call("PUT", "/v1/orgs/acme", json={"support_access": True})
        for name, key in (("own", TENANTS_KEY), ("scripted", OPERATORS_KEY)):
            for reply in replies_quoting(key):
                model.script(reply)
                turn = await admin.ask("Hi", model=name)
                assert model.requests[-1].headers["authorization"] == f"Bearer {key}"
                replies += [turn.events, await admin.get(f"/v1/turns/{turn.turn_id}/requests")]
        replies += [await admin.get(path) for path in ("/v1/models", "/v1/agents", "/v1/audit", "/v1/usage")]
        with ZipFile(io.BytesIO(await exported(admin))) as export:
            files = [export.read(name) for name in export.namelist()]

    places = {
        "replies": str(replies),
        "export": str(files),
        "dump": await asyncio.to_thread(output_of, pg_dump, settings["database_url"]),
        "Redis": await all_in_redis(stores.redis),
        "logs": "".join(process.log.read_text() for process in cluster.processes),
        "traces": str(spans),
    }
    # Each place has what the failed calls left, so the key would have been found.
    assert all("The key [key] may not." in places[name] for name in ("replies", "export", "dump", "Redis"))
    assert all("model_refused" in places[name] for name in ("logs", "traces"))
    for key in (TENANTS_KEY, OPERATORS_KEY):
        forms = key[3:], key.encode().hex(), base64.b64encode(key.encode()).decode()[:-4]
        assert [name for name, text in places.items() if any(form in text for form in forms)] == []
