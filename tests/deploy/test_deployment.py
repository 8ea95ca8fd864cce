"""The shipped nginx and Prometheus files around real processes, which one module's tests can share."""

import asyncio
import os
from contextlib import AsyncExitStack

import asyncpg
import httpx
import openai
import pytest

import indexer.app
from anabranch.local import postgres
from anabranch.testing.services import entered_aside
from anabranch.testing.steps import Call, Refuse
from tests.deploy.deployment import ADDRESSES, SECRETS, deployed, indexed
from tests.deploy.nginx import outer_nginx, shipped_nginx
from tests.deploy.programs import DEPLOY, from_conda_forge, from_debian, output_of
from tests.deploy.prometheus import dashboard_queries, metrics_in
from tests.support.client import JWT_SECRET
from tests.support.stack import Stack, stack_settings
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

# These have no data until their feature is used, and plain turns use none of them.
UNUSED_METRICS = {
    "anabranch_answers_continued_total",
    "anabranch_chat_searches_total",
    "anabranch_handoffs_total",
    "anabranch_hook_calls_total",
    "anabranch_hook_seconds_bucket",
    "anabranch_jobs_total",
    "anabranch_memory_changes_total",
    "anabranch_replayed_turns_total",
    "anabranch_schedule_delay_seconds_bucket",
    "anabranch_schedule_pauses_total",
    "anabranch_webhook_attempts_total",
    "anabranch_webhook_oldest_pending_seconds",
}


@pytest.fixture(scope="module")
async def shared_deployment(tmp_path_factory, new_settings, scripted_model):
    folder = tmp_path_factory.mktemp("deployment")
    async with entered_aside(deployed(folder, await new_settings(), scripted_model)) as deployment:
        yield deployment


@pytest.fixture
async def deployment(shared_deployment, model):
    await shared_deployment.revive()
    return shared_deployment


def searching(body):
    last = body["messages"][-1]
    return Call("search_notes", {"query": last["content"]}) if last["role"] == "user" else ["Found ", "it."]


async def put_note(user, path, text):
    await user.call("PUT", f"/v1/notes/{path}", content=text)
    await indexed(user)


async def test_prometheus_counts_the_tokens_of_the_ledger_and_the_model(deployment, model):
    prometheus, users = deployment.prometheus, [deployment.user() for _ in range(8)]

    async def shows(query, expected):
        async def equal():
            return await prometheus.values(query) == pytest.approx(expected)

        await eventually(equal)

    async def totals():
        sql = await asyncpg.connect(deployment.database_url)
        sums = await sql.fetchrow("SELECT sum(prompt_tokens), sum(completion_tokens), sum(cost) FROM ledger")
        await sql.close()
        return [value or 0 for value in sums]

    await shows('count(up{job="anabranch"} == 1)', [5])
    # Both workers show a model's counters before its first call, or `increase` would miss that call.
    await shows('count(anabranch_tokens_total{model="scripted", service="worker"})', [4])
    before = await totals()
    model.respond = searching
    await asyncio.gather(*(user.ask(f"question {number}") for user in users for number in range(3)))

    after = await totals()
    said = [
        sum(each.usage[kind] for each in model.requests) for kind in ("prompt_tokens", "completion_tokens")
    ]
    assert len(model.requests) == 48
    assert [after[0] - before[0], after[1] - before[1]] == said
    await shows('sum(anabranch_tokens_total{kind="prompt"})', [after[0]])
    await shows('sum(anabranch_tokens_total{kind="completion"})', [after[1]])
    await shows("sum(anabranch_cost_total)", [after[2]])
    await shows("count(sum by (instance) (anabranch_tokens_total) > 0)", [2])
    await shows('count(anabranch_http_requests_total{route="/v1/turns", status="200"})', [2])


async def test_every_dashboard_query_runs_and_those_on_used_features_return_data(deployment, model):
    user = deployment.user()
    model.script(Refuse(503, "busy"))
    model.respond = searching
    await user.refusal("GET", "/v1/chats/nothing")
    for query in dashboard_queries():
        await deployment.prometheus.values(query)
    waiting = [query for query in dashboard_queries() if not metrics_in(query) & UNUSED_METRICS]
    assert len(waiting) > 20

    async def all_have_data():
        # A rate needs two samples, and a quantile something to have happened between them.
        await user.ask("one more")
        waiting[:] = [query for query in waiting if not await deployment.prometheus.values(query)]
        await asyncio.sleep(0.2)
        return not waiting

    try:
        await eventually(all_have_data)
    finally:
        assert waiting == []
    assert {rule["health"] for rule in await deployment.prometheus.rules()} == {"ok"}


async def test_logs_follow_a_turn_by_its_ids_and_hold_no_text_or_key(deployment, model):
    user = deployment.user()
    await put_note(user, "hush-name.md", "hush-note")
    await user.get("/v1/search", q="hush-search")
    model.script(Refuse(500, "hush-provider"), Call("search_notes", {"query": "hush-tool"}), "hush-answer")
    turn = await user.ask("hush-question", {"X-Request-Id": "follow-me"})
    events_url = (await user.get(f"/v1/turns/{turn.turn_id}"))["events_url"]
    assert "hush-answer" in (await user.http.get(user.url + events_url)).text
    await user.refusal("POST", "/v1/turns", json={"message": ["hush-invalid"]})
    await user.refusal("GET", "/v1/chats/hush-id?hush-query")

    ids = {"request_id": "follow-me", "turn_id": turn.turn_id, "chat_id": turn.chat_id}
    for kind in ("gateway", "worker", "indexer"):
        await eventually(lambda kind=kind: any(ids.items() <= line.items() for line in deployment.logs(kind)))
    await eventually(lambda: any(line["request_id"] == "follow-me" for line in deployment.nginx.requests()))
    keys = [user.token, events_url.partition("token=")[2], "sk-scripted-key", JWT_SECRET, *SECRETS.values()]
    keys.append(httpx.URL(deployment.database_url).userinfo.decode())
    for log in [deployment.nginx.log, *(process.log for process in deployment.cluster.processes)]:
        text = log.read_text()
        assert "hush" not in text
        assert not [key for key in keys if key in text]


async def test_two_hops_pass_each_event_on_and_outlast_a_silence(deployment, model, tmp_path):
    http, port = deployment.cluster.http, deployment.cluster.of("gateway")[0].port
    gates = [asyncio.Event() for _ in range(3)]
    model.script(["a", gates[0], "b", gates[1], "c", gates[2], 2.0, "d"])
    async with (
        shipped_nginx(tmp_path / "inner", http, list(ADDRESSES), port, read_timeout="1500ms") as inner,
        outer_nginx(tmp_path / "outer", http, inner.url, read_timeout="1500ms") as url,
        deployment.user().at(url).start("go") as turn,
    ):
        # The model says no more until the reader has all that it has said.
        for text, gate in zip(("a", "ab", "abc"), gates, strict=True):
            await asyncio.wait_for(turn.until_answer(text), 10)
            gate.set()
        await turn.finish()
    assert (turn.answer, turn.last["type"]) == ("abcd", "turn_done")
    assert turn.comments


async def test_nginx_lets_a_whole_answer_be_silent_for_longer_than_a_stream(deployment, model, tmp_path):
    http, port = deployment.cluster.http, deployment.cluster.of("gateway")[0].port
    model.respond = lambda body: [1.0, "Late."]
    async with shipped_nginx(tmp_path / "nginx", http, list(ADDRESSES), port, read_timeout="200ms") as nginx:
        user = deployment.user().at(nginx.url)
        answers = await asyncio.gather(
            user.post("/v1/chat/completions", messages=[{"role": "user", "content": "hi"}]),
            user.post("/v1/responses", input="hi"),
            user.post("/v1/turns", message="hi", stream=False, wait=30),
        )
    assert all("Late." in str(each) for each in answers)


async def test_nginx_leaves_the_limits_to_the_gateway_and_hides_metrics(deployment):
    user = deployment.user()
    assert (await user.call("POST", "/v1/chats", content='{"title": "large"}' + " " * 2**21))[
        "title"
    ] == "large"
    assert await user.refusal("POST", "/v1/turns", content=b"x" * 17 * 2**20) == (413, "too_large")
    scraper = {"Authorization": f"Bearer {SECRETS['metrics_token']}"}
    assert await user.refusal("GET", "/metrics", headers=scraper) == (404, "not_found")


async def test_nginx_follows_the_replicas_and_logs_no_query_when_none_answers(deployment, tmp_path):
    http, port = deployment.cluster.http, deployment.cluster.of("gateway")[0].port
    async with shipped_nginx(tmp_path / "nginx", http, [ADDRESSES[0]], port) as nginx:
        user = deployment.user().at(nginx.url)

        async def reaches(address):
            reply = await user.request("GET", "/v1/chats?q=hush")
            await asyncio.sleep(0.05)
            return reply if f"{address}:{port}" in nginx.requests()[-1]["gateway"] else None

        # Nothing listens at the third.
        nginx.addresses[:] = ["127.0.0.3"]
        reply = await eventually(lambda: reaches("127.0.0.3"))
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "unavailable")
    assert "hush" not in nginx.log.read_text()


async def test_the_smoke_script_passes_and_leaves_nothing(deployment):
    from_debian("curl", "curl")
    user = deployment.user()
    environment = {"PATH": os.environ["PATH"], "ANABRANCH_URL": user.url, "ANABRANCH_API_KEY": user.token}
    assert (
        await asyncio.to_thread(output_of, DEPLOY / "smoke.sh", env=environment) == "search: ok\nturn: ok\n"
    )
    assert (await user.get("/v1/chats"))["items"] == (await user.get("/v1/notes"))["items"] == []


async def test_a_dump_beside_empty_stores_gives_back_chats_and_search(
    deployment, model, new_settings, new_database, tmp_path
):
    user = deployment.user()
    await put_note(user, "tea.md", "Green tea wants water at eighty degrees.")
    await put_note(user, "go.md", "A nil map can be read but not written.")
    model.respond = searching
    turns = [await user.ask(question) for question in ("tea", "maps", "neither")]
    await user.edit(turns[0].question_id, "green tea")
    await user.delete(f"/v1/chats/{turns[2].chat_id}")

    async def everything(user):
        paths = ["/v1/chats", "/v1/chats?deleted=true", "/v1/notes/tea.md", "/v1/usage?group_by=model"]
        paths += [f"/v1/chats/{turn.chat_id}/tree" for turn in turns[:2]]
        return [await user.call("GET", path) for path in paths]

    async def found(user):
        # No word of this is in the note, so only its vector can find it.
        hits = (await user.get("/v1/search", q="brewing temperature"))["items"]
        return [hit["path"] for hit in hits[:1]] == ["tea.md"]

    before, url = await everything(user), await new_database(empty=True)
    dump, restore = (from_conda_forge(name, postgres.PACKAGE) for name in ("pg_dump", "pg_restore"))
    output_of(dump, "--format=custom", f"--file={tmp_path}/dump", deployment.database_url)
    output_of(restore, "--no-owner", "--single-transaction", f"--dbname={url}", tmp_path / "dump")

    settings = await new_settings(**stack_settings(model), data_dir=tmp_path / "vectors")
    async with Stack(settings.model_copy(update={"database_url": url})) as restored:
        user = user.at((await restored.add_gateway()).url)
        assert await everything(user) == before
        # Spares the test the wait for the old indexer's lease, which is in the dump.
        await restored.sql.execute("UPDATE index_leader SET lease_until = now()")
        await restored.add(indexer.app.create_app, httpx.URL(settings.indexer_url).port)
        await eventually(lambda: found(user), seconds=60)
        await restored.add_worker()
        assert (await user.ask("tea again", chat_id=turns[0].chat_id)).result["sources"][0][
            "path"
        ] == "tea.md"


async def test_a_database_that_refuses_connections_is_named(deployment, servers):
    user, name = deployment.cluster.user(), httpx.URL(deployment.database_url).path.lstrip("/")

    async def postgres_is(state):
        reply = await user.request("GET", "/readyz")
        return reply if reply.json()["checks"]["postgres"] == state else None

    admin = await asyncpg.connect(servers.postgres_url)
    try:
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        await admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name)
        assert (await eventually(lambda: postgres_is("down"))).status_code == 503
        all_five = 'count(anabranch_dependency_up{dependency="postgres"} == 0) == 5'
        await eventually(lambda: deployment.prometheus.values(all_five))
        assert await user.get("/healthz") == {"status": "ok"}
    finally:
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        await admin.close()
    assert (await eventually(lambda: postgres_is("ok"))).status_code == 200


async def test_streams_and_requests_survive_a_killed_gateway(deployment, model):
    user, gate = deployment.user(), asyncio.Event()
    model.respond = lambda _: ["before ", gate, "after"]
    twin = deployment.cluster.of("gateway")[1]
    scraper = {"Authorization": f"Bearer {SECRETS['metrics_token']}"}

    async def streams_on_twin():
        lines = (await user.http.get(f"{twin.url}/metrics", headers=scraper)).text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith("anabranch_open_streams"))

    async with AsyncExitStack() as stack:
        turns = []
        while not 0 < (doomed := await streams_on_twin()) < len(turns):
            sender = deployment.user()
            turns.append((sender, turn := await stack.enter_async_context(sender.start("go"))))
            await turn.until_answer("before ")
        await twin.kill()
        gate.set()
        broken = 0
        for sender, turn in turns:
            try:
                await turn.finish()
            except httpx.RemoteProtocolError:
                broken += 1
                async with sender.resume(turn):
                    await turn.finish()
            assert turn.answer == "before after"
    assert broken == doomed
    # The name server still lists the dead one.
    for _ in range(10):
        assert (await user.ask("again")).last["type"] == "turn_done"


async def test_an_indexer_outage_is_named_and_leaves_a_gateway_ready(shared_deployment, model):
    deployment, cluster = shared_deployment, shared_deployment.cluster
    user = cluster.user()
    assert await user.get("/readyz") == {
        "status": "ok",
        "checks": {"postgres": "ok", "redis": "ok", "indexer": "ok"},
    }
    await cluster.of("indexer")[0].kill()
    assert await user.get("/readyz") == {
        "status": "ok",
        "checks": {"postgres": "ok", "redis": "ok", "indexer": "down"},
    }
    assert await user.refusal("GET", "/v1/search?q=tea") == (503, "unavailable")
    assert (await user.ask("still there?")).answer == "echo: still there?"
    await eventually(
        lambda: deployment.prometheus.values('anabranch_dependency_up{dependency="indexer"} == 0')
    )


async def test_a_websocket_passes_through_nginx_and_no_other_upgrade_does(deployment):
    user = deployment.user()
    assert (await user.ask("hi", {"Connection": "Upgrade", "Upgrade": "h2c"})).answer == "echo: hi"
    async with (
        openai.AsyncOpenAI(base_url=f"{user.url}/v1", api_key=user.token) as sdk,
        sdk.responses.connect() as socket,
    ):
        await socket.response.create(input="hi")
        while (event := await socket.recv()).type != "response.completed":
            assert event.type != "error"
    assert event.response.output_text == "echo: hi"
