-- Tells whether a webhook wants this type of event, or the user has a feed open.
CREATE FUNCTION is_event_wanted_v1(event_type text, owner_key text) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM webhook_subscriptions WHERE type = event_type)
        OR EXISTS (SELECT FROM feeds WHERE reader = owner_key);
END $$;
