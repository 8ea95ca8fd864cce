"""How long takeovers took, and whether any turn was taken from a worker that nothing had happened to."""

import math
from dataclasses import dataclass

import asyncpg

from shared.settings import Settings

LEASE = Settings().lease_seconds
DATABASE = ("postgres", "pgbouncer")

# A turn's row keeps only its latest state.
_RECORD = f"""
    CREATE SCHEMA chaos;
    CREATE TABLE chaos.takeovers (turn_id uuid, attempt int, lease_until timestamptz, claimed_at timestamptz);
    CREATE FUNCTION chaos.record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF new.lost_attempts > old.lost_attempts THEN
            INSERT INTO chaos.takeovers VALUES (old.id, old.attempt, greatest(
                (SELECT lease_until FROM workers WHERE id = old.worker_id),
                old.status_since + interval '{LEASE} s'
            ));
        ELSIF new.attempt > old.attempt THEN
            UPDATE chaos.takeovers SET claimed_at = clock_timestamp()
            WHERE turn_id = old.id AND attempt = old.attempt;
        END IF;
        RETURN NULL;
    END $$;
    CREATE INDEX ON chaos.takeovers (turn_id);
    CREATE TRIGGER record AFTER UPDATE OF status ON turns FOR EACH ROW WHEN (new.lost_attempts > 0)
    EXECUTE FUNCTION chaos.record();
"""
_TAKEOVERS = """
    SELECT extract(epoch FROM lease_until)::float - $1, extract(epoch FROM claimed_at)::float
    FROM chaos.takeovers
"""


@dataclass
class Absence:
    """A time for which a fault kept something from its work. The clock is the one that Postgres reads."""

    what: str
    since: float
    until: float = math.inf

    def meets(self, since, until):
        return self.since < until and since < self.until


async def record_takeovers(database_url):
    sql = await asyncpg.connect(database_url)
    await sql.execute(_RECORD)
    await sql.close()


async def report_takeovers(sql, absences, workers):
    """Times each takeover from its worker's fault to the next claim. Gives the violations."""
    of_workers = [each for each in absences if each.what == "worker"]
    of_database = [each for each in absences if each.what in DATABASE]
    prompt, hindered, false = [], [], 0
    for renewed_at, claimed_at in await sql.fetch(_TAKEOVERS, LEASE):
        causes = [each for each in of_workers if each.meets(renewed_at, renewed_at + LEASE)]
        # After an outage of the database the workers are given a lease's time.
        outages = [each for each in of_database if each.meets(renewed_at - LEASE, claimed_at or math.inf)]
        if not causes and not any(each.since < renewed_at + LEASE for each in outages):
            false += 1
        elif claimed_at:
            silent_from = max(renewed_at, min((each.since for each in causes), default=0))
            away = sum(each.meets(renewed_at + LEASE, claimed_at) for each in of_workers)
            no_call = any(
                each.what == "redis" and each.meets(renewed_at + LEASE, claimed_at) for each in absences
            )
            (hindered if outages or no_call or away >= workers else prompt).append((silent_from, claimed_at))
    for name, spans in ("with the stores and another worker up", prompt), ("in all", prompt + hindered):
        if spans:
            seconds = [until - since for since, until in spans]
            print(
                f"takeover {name}: p95 of {_p95(seconds):.1f} s, most {max(seconds):.1f} s, of {len(seconds)}"
            )
            print(f"  away during the slowest: {_away_during(absences, *spans[seconds.index(max(seconds))])}")
    print(f"{false} false takeovers")
    return [f"{false} turns were taken from workers that had met no fault"] if false else []


def _away_during(absences, since, until):
    met = (each for each in absences if each.meets(since - LEASE, until))
    return ", ".join(f"{each.what} {each.since - since:.1f} to {each.until - since:.1f} s" for each in met)


def _p95(seconds):
    return sorted(seconds)[math.ceil(0.95 * len(seconds)) - 1]
