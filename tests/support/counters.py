"""The rule that ties the counters of budgets to the ledger."""

# Gives a row for each counter that is not the sum of its closed calls. It holds until a user is erased.
COUNTERS_THAT_DIFFER = """
    WITH calls AS (
        SELECT key.*, (created_at AT TIME ZONE 'UTC')::date AS day,
            sum(prompt_tokens + completion_tokens) AS tokens, coalesce(sum(cost::numeric), 0) AS cost
        FROM ledger, LATERAL (VALUES (user_id, false), (org || chr(31), true)) key(owner, whole_org)
        WHERE status <> 'started' AND key.owner IS NOT NULL GROUP BY 1, 2, 3
    )
    SELECT format('%s against %s', spending, calls)
    FROM spending FULL JOIN calls USING (owner, whole_org, day)
    WHERE (spending.tokens, spending.cost) IS DISTINCT FROM (calls.tokens, calls.cost)
"""
