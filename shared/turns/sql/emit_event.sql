-- Stores an event for each webhook that wants its type, and for each of the user's open feeds.
-- `given_ids` are the event's `data`, without the user and the organisation.
CREATE FUNCTION emit_event_v1(event_type text, owner_key text, given_ids jsonb) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    -- An erasure aborts its user's turns. The usual check of the owner would refuse that, so the row is left out.
    INSERT INTO webhook_deliveries (id, webhook, type, user_id, ids, created_at)
    SELECT gen_random_uuid(), webhook, event_type, owner_key, given_ids, clock_timestamp()
    FROM webhook_subscriptions
    WHERE type = event_type AND NOT EXISTS (
        SELECT FROM removals WHERE removed_at IS NULL AND owner_hash IN (
            sha256(convert_to(owner_key, 'UTF8')),
            sha256(convert_to(left(owner_key, strpos(owner_key, chr(31))), 'UTF8'))
        )
    );
    INSERT INTO feed_events (gateway_id, feed_id, type, ids, created_at)
    SELECT gateway_id, id, event_type, given_ids, clock_timestamp() FROM feeds
    WHERE reader = owner_key AND lease_until > now();
END $$;
