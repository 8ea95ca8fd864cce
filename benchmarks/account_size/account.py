"""A deployment with one seeded organisation, and what the cases need to act on it."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import asyncpg

from anabranch.testing.embeddings import BagOfWords
from benchmarks.ours import Ours, run_ours
from benchmarks.rig import Rig
from benchmarks.search.rig import wait_for_index
from tests.support.client import Client
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

ORG = "acme"
SECONDS = 600

_CREDENTIALS_KEY = "a key that only this benchmark uses, 0123456789"
_CAREFUL_AGENT = '[agents.careful]\ntools = ["current_time"]\nask_before = ["current_time"]\n'
_SEEDED_IDS = """
    SELECT c.uid AS chat_id, (SELECT uid FROM chats WHERE key = 'spare') AS spare_chat_id,
        (SELECT uid FROM chat_messages WHERE id = c.leaf_id - 1) AS question_id,
        (SELECT uid FROM chat_messages WHERE id = c.leaf_id) AS answer_id,
        (SELECT id FROM attachments LIMIT 1) AS attachment_id,
        (SELECT schedule_id FROM schedule_runs LIMIT 1) AS schedule_id,
        (SELECT id FROM webhook_deliveries WHERE status = 'delivered' LIMIT 1) AS delivery_id,
        (SELECT r.id FROM note_revisions r JOIN notes n ON n.id = note_id
            WHERE path = 'diary.md' AND r.revision = 1) AS revision_id
    FROM chats c WHERE key = 'long'
"""


@dataclass
class Account:
    rig: Rig
    ours: Ours
    sql: asyncpg.Connection
    operator: Client
    # The values of the names in braces that cases use. A case's `before` may set more.
    ids: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.ours.stores.folder

    @property
    def ada(self) -> Client:
        return self.caller("ada")

    def caller(self, name: str) -> Client:
        """Returns the operator, or the admin who has this name. `name@org` is one of another organisation."""
        name, _, org = name.partition("@")
        return (
            self.operator if name == "operator" else self.ours.cluster.user(name, admin=True, org=org or ORG)
        )

    def fill(self, template: Any) -> Any:
        """Replaces each name in braces, in a text or in JSON. `{new}` is a value that was never used."""
        text = json.dumps(template)
        for name, value in (self.ids | {"new": uuid4().hex}).items():
            text = text.replace(f"{{{name}}}", value)
        return json.loads(text)

    async def blocks_read(self) -> int:
        """Returns how many blocks Postgres's statements have read so far, from its cache or from disk."""
        query = "SELECT sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements(false)"
        return int(await self.sql.fetchval(query))

    async def finish_job(self, caller: Client, job_id: str) -> None:
        async def ended() -> dict[str, Any] | None:
            job = await caller.get(f"/v1/jobs/{job_id}")
            return job if job["status"] in ("done", "failed") else None

        job = await eventually(ended, SECONDS)
        if job["status"] == "failed" or job["skipped"]:
            raise RuntimeError(f"A job did not do all its work: {job}")

    async def wait_for_indexer(self) -> None:
        await eventually(lambda: self.sql.fetchval("SELECT NOT EXISTS (SELECT FROM note_tasks)"), SECONDS)

    async def skip_indexing(self) -> None:
        """Cancels the indexing that a case has queued, which would take far longer than the case."""
        await self.sql.execute("DELETE FROM note_tasks WHERE kind <> 'drop'")

    async def run_command(self, caller: Client, arguments: list[str]) -> None:
        environment = {name: value for name, value in os.environ.items() if "ANABRANCH_" not in name} | {
            "ANABRANCH_URL": self.ours.url,
            "ANABRANCH_API_KEY": caller.token,
            "ANABRANCH_DATABASE_URL": self.ours.stores.postgres.url,
            "ANABRANCH_CREDENTIALS_KEY": _CREDENTIALS_KEY,
        }
        result = await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-m", "anabranch", *arguments],
            cwd=self.folder,
            env=environment,
            input="a-providers-key",
            capture_output=True,
            text=True,
            timeout=SECONDS,
        )
        if result.returncode:
            raise RuntimeError(f"`anabranch {' '.join(arguments)}` failed: {result.stderr}")


# Prepares a timed call, or tidies up after it.
Step = Callable[[Account], Awaitable[object]]


@asynccontextmanager
async def open_account(rig: Rig, scale: int, commit: str | None) -> AsyncIterator[Account]:
    async with Receiver() as receiver, BagOfWords() as embeddings:
        settings = embeddings.settings | {
            "embedding_batch": 100,
            "jwt_org_claim": "org_id",
            "credentials_key": _CREDENTIALS_KEY,
            "org_model_urls": rig.url,
            "user_turns_per_minute": 10_000,
        }
        async with run_ours(
            rig, commit=commit, toml=_CAREFUL_AGENT + receiver.toml("app"), **settings
        ) as ours:
            await ours.sql.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
            await asyncio.to_thread(ours.stores.postgres.start)
            sql = await asyncpg.connect(ours.stores.postgres.url)
            try:
                await sql.execute(f"CREATE EXTENSION pg_stat_statements; SET bench.scale = {scale}")
                await sql.execute(Path(__file__).with_name("seed.sql").read_text())
                await sql.execute("VACUUM ANALYZE")
                await ours.cluster.start("gateway", "worker", "indexer")
                ours.cluster.http.timeout = SECONDS
                seeded = {name: str(value) for name, value in (await sql.fetchrow(_SEEDED_IDS)).items()}
                account = Account(rig, ours, sql, await ours.operator(), seeded | {"model_url": rig.url})
                await wait_for_index(account.ada)
                await sql.execute("VACUUM ANALYZE")
                yield account
            finally:
                await sql.close()
