-- Completes the ledger's row of a model call and adds it to the budget counters, so the two never differ.
--
-- `closed` is a `ClosedCall` of shared/ledger.py. Returns false, and changes nothing, if the row is not open.
CREATE FUNCTION close_call_v1(closed jsonb) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    given ledger := jsonb_populate_record(NULL::ledger, closed || (closed -> 'usage'));
    payer text;
    payer_org text;
    began_on date;
BEGIN
    UPDATE ledger SET
        status = given.status, prompt_tokens = given.prompt_tokens, completion_tokens = given.completion_tokens,
        cached_tokens = given.cached_tokens, cache_write_tokens = given.cache_write_tokens,
        reasoning_tokens = given.reasoning_tokens, cost = given.cost, estimated = given.estimated,
        response_time_ms = given.response_time_ms, first_token_ms = given.first_token_ms
    WHERE id = given.id AND status = 'started'
    RETURNING user_id, org, created_at AT TIME ZONE 'UTC' INTO payer, payer_org, began_on;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    -- Every writer locks the user's counter before the organisation's.
    INSERT INTO spending (owner, whole_org, day, tokens, cost)
    SELECT owner, whole_org, began_on, given.prompt_tokens + given.completion_tokens, coalesce(given.cost::numeric, 0)
    FROM (VALUES (payer, false), (payer_org || chr(31), true)) AS counter (owner, whole_org)
    WHERE owner IS NOT NULL
    ON CONFLICT (owner, whole_org, day) DO UPDATE
    SET tokens = spending.tokens + excluded.tokens, cost = spending.cost + excluded.cost;
    RETURN true;
END $$;
