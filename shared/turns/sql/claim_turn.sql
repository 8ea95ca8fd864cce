-- Gives a queued turn to a worker, and returns what `start_attempt_v1` does. It returns null if the turn is not
-- queued, as when another worker was first, or has not lost as many workers as the caller expects.
CREATE FUNCTION claim_turn_v1(
    turn_id uuid, claimer uuid, lost_at_least integer, lost_at_most integer,
    terms jsonb, preamble_tokens jsonb, limit_rules jsonb
) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    turn turns;
    queued_since timestamptz := (SELECT status_since FROM turns WHERE id = turn_id);
BEGIN
    UPDATE turns SET status = 'running', status_since = now(), attempt = attempt + 1, worker_id = claimer
    WHERE id = turn_id AND status = 'queued' AND lost_attempts BETWEEN lost_at_least AND lost_at_most
    RETURNING * INTO turn;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- A turn that a limit now refuses gets no row in the ledger, and meets the refusal in `record_step_v1`.
    RETURN start_attempt_v1(
        turn, now() - queued_since, terms, preamble_tokens,
        refuse_call_v1(turn.user_id, turn.spec ->> 'model', limit_rules) IS NULL
    );
END $$;
