"""Reads accounts from the counters. The queries are SQL text, since a first token's statements hold them.

They are about the owner whose key is `$1`, unless another is named. None reads the ledger.
"""

import msgspec
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.tables import WORKING
from shared.limits.accounts import Account

_ORG = "CASE WHEN strpos($1, chr(31)) > 1 THEN split_part($1, chr(31), 1) END"
_AS_JSON = "SELECT json_agg(account ORDER BY whole_org) FROM "
_TODAY = "CAST(now() AT TIME ZONE 'UTC' AS date)"
_STARTS = "SELECT count(*) AS n, min(at) AS oldest FROM turn_starts WHERE at > now() - interval '1 min'"
_WORKING = f"SELECT count(*) FROM turns WHERE ended_at IS NULL AND status IN {WORKING}"


def _accounts(columns: str = "", tables: str = "") -> str:
    return f"""
        (
            SELECT k.whole_org, coalesce(a.by_operator, '{{}}') AS by_operator,
                coalesce(a.by_admin, '{{}}') AS by_admin, now(), spent.* {columns}
            FROM (VALUES (CAST($1 AS text), false), ({_ORG} || chr(31), true)) k(owner, whole_org)
            LEFT JOIN LATERAL (SELECT * FROM allowances WHERE owner = k.owner LIMIT 1) a ON true,
            LATERAL (
                SELECT coalesce(sum(tokens) FILTER (WHERE day = {_TODAY}), 0) AS tokens_per_day,
                    coalesce(sum(cost), 0) AS cost_per_month
                FROM spending WHERE owner = k.owner AND whole_org = k.whole_org
                    AND day > {_TODAY} - CAST(date_part('day', {_TODAY}) AS integer)
            ) spent {tables}
            WHERE k.owner IS NOT NULL
        ) account
    """


def _accounts_with_turns(unseen: str) -> str:
    """An organisation's turns are counted only if it has a limit on them."""
    return _accounts(
        f""", starts.n + {unseen} AS turns_per_minute, starts.oldest AS oldest_start,
            {unseen} + CASE
                WHEN NOT k.whole_org THEN ({_WORKING} AND user_id = $1)
                WHEN a.by_operator ? 'live_turns' THEN ({_WORKING} AND org = {_ORG})
                ELSE 0
            END AS live_turns""",
        f""", LATERAL (
                ({_STARTS} AND user_id = $1 HAVING NOT k.whole_org)
                UNION ALL
                ({_STARTS} AND org = {_ORG} AND a.by_operator ? 'turns_per_minute' HAVING k.whole_org)
            ) starts""",
    )


def accounts_of(owner: str) -> str:
    """Gives the query for the accounts of the owner whose key this SQL expression gives."""
    return _AS_JSON + _accounts().replace("$1", owner)


def has_room(defaults: str, has_unpriced: str) -> str:
    """Gives a condition under which `check_admission` would pass, and the accounts allow every model.

    `defaults` is an SQL expression for the JSON of the deployment's `Quota`, and `has_unpriced` one for
    whether any of its models has no prices.
    """
    reached = (
        f"""{name} >= least(CAST(by_admin ->> '{name}' AS numeric), CAST(coalesce(
            by_operator ->> '{name}', CASE WHEN NOT whole_org THEN {defaults} ->> '{name}' END
        ) AS numeric))"""
        for name in ("tokens_per_day", "cost_per_month", "live_turns", "turns_per_minute")
    )
    either = "(by_operator || by_admin)"
    in_the_way = " OR ".join(
        [*reached, f"{either} ? 'models'", f"{has_unpriced} AND {either} ? 'cost_per_month'"]
    )
    return f"NOT EXISTS (SELECT FROM {_accounts_with_turns('0')} WHERE {in_the_way})"


ACCOUNTS_WITH_TURNS = _AS_JSON + _accounts_with_turns("0")
# Picks the row of `allowances` on whose lock an organisation's turns are admitted one at a time.
ORG_LIMITS_TURNS = f"owner = {_ORG} || chr(31) AND by_operator ?| ARRAY['live_turns', 'turns_per_minute']"


def count_new_turn(condition: str = "true") -> str:
    """Gives the part of a WITH clause that counts a new turn, if the condition holds."""
    return f"""
        started AS (INSERT INTO turn_starts (user_id) SELECT $1 WHERE {condition}),
        admitted AS (
            UPDATE allowances SET turns_admitted = turns_admitted + 1 WHERE {ORG_LIMITS_TURNS} AND {condition}
            RETURNING turns_admitted - 1 AS before
        )
    """


# The update above waits for other members' turns, which the statement's snapshot then lacks. They show as the
# difference between the two values of `turns_admitted`, so the limit is exact without a second read.
ACCOUNTS_BEFORE_NEW_TURN = _AS_JSON + _accounts_with_turns(
    "coalesce((SELECT before - a.turns_admitted FROM admitted WHERE k.whole_org), 0)"
)


async def read_accounts(conn: AsyncConnection, owner: str, *, with_turns: bool = False) -> list[Account]:
    """Reads the owner's account and then that of their organisation, if they have one."""
    found = await conn.exec_driver_sql(ACCOUNTS_WITH_TURNS if with_turns else accounts_of("$1"), (owner,))
    return msgspec.convert(found.scalar_one(), list[Account])
