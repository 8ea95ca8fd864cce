"""What organisations' own agents cost a turn: 2,000 organisations of 10 versions each, against none."""

import asyncio
import random
from statistics import median

from benchmarks.ours import Ours, run_ours
from benchmarks.rig import Rig
from benchmarks.tenants import asker

_ORGS = 2000
_VERSIONS = 10
_MEASURED_ORGS = 60
_TURNS_EACH = 5
_PROMPT = "Answer as our help desk would, and keep to our terms of service. " * 16
# Both deployments send the model a prompt of the same length.
_BASE = f'[agents.base]\n[agents.plain]\nprompt = "{_PROMPT}"\n'

# What `PUT /v1/agents/support` stores, for each organisation and version.
_FILL = """
    WITH versions AS (
        INSERT INTO agent_versions (owner, name, version, definition, author)
        SELECT 'org' || org || chr(31), 'support', version,
            jsonb_build_object('base', 'base', 'prompt', $3::text || org || '.' || version), 'admin'
        FROM generate_series(0, $1::int - 1) org, generate_series(1, $2::int) version
        RETURNING id, owner, name, version
    ), published AS (
        INSERT INTO org_agents (owner, name, published_id)
        SELECT owner, name, id FROM versions WHERE version = $2 RETURNING owner
    )
    INSERT INTO catalogue_revisions SELECT owner, gen_random_uuid() FROM published
"""


async def org_agents(rig: Rig) -> None:
    """Two deployments take turns, so that the machine's changes of speed meet both alike."""
    settings = {"jwt_org_claim": "org_id", "toml": _BASE}
    async with (
        run_ours(rig, "gateway", "worker", **settings) as empty,
        run_ours(rig, "gateway", "worker", **settings) as full,
    ):
        await full.sql.execute(_FILL, _ORGS, _VERSIONS, _PROMPT)
        await full.sql.execute("ANALYZE agent_versions, org_agents, catalogue_revisions")
        *orgs, warm_up = (
            f"org{number}" for number in random.Random(0).sample(range(_ORGS), _MEASURED_ORGS + 1)
        )
        cases = [(empty, "plain"), (full, "support")]

        async def pair(org: str) -> list[float]:
            times = {}
            for ours, agent in random.sample(cases, 2):
                ask = asker(ours, "ada", org, agent=agent)
                times[agent] = (await rig.turn(ask, rig.order(3, 0.001), delay=0.03)).first_token
            return [times["plain"], times["support"]]

        for _ in range(15):
            await pair(warm_up)
        _report("an organisation's first turn, which loads its agents", [await pair(org) for org in orgs])
        await _fill_caches(empty, full, set(orgs))
        _report("later turns", [await pair(org) for _ in range(_TURNS_EACH) for org in orgs])
        versions = await full.sql.fetch("SELECT DISTINCT agent_source, agent_version FROM ledger")
        assert [*map(tuple, versions)] == [("org", _VERSIONS)], versions


async def _fill_caches(empty: Ours, full: Ours, measured: set[str]) -> None:
    """Has both gateways hold every organisation's catalogue, as they would after a day's use."""
    for org in {f"org{number}" for number in range(_ORGS)} - measured:
        await asyncio.gather(*(ours.cluster.user("ada", org=org).get("/v1/agents") for ours in (empty, full)))


def _report(what: str, pairs: list[list[float]]) -> None:
    none, many = (1000 * median(each) for each in zip(*pairs, strict=True))
    print(
        f"first token, {what}: {none:.1f} ms with no organisation's agents, {many:.1f} ms with "
        f"{_ORGS:,} organisations of {_VERSIONS} versions, ratio {many / none:.2f} ({len(pairs)} pairs)"
    )
