-- Checks a caller whose API key or JWT has been read, and notes that they were seen. The result is an object with
-- their stored `groups`, or else with a `refusal`. `key_id` is null unless their API key is known only from a cache.
-- `is_present` is false for work that is done in their absence, which does not count as seeing them.
CREATE FUNCTION see_user_v1(owner_key text, key_id text, is_present boolean DEFAULT true) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    person users;
BEGIN
    IF key_id IS NOT NULL THEN
        PERFORM FROM api_keys WHERE id = key_id AND user_id = owner_key AND coalesce(expires_at > now(), true);
        IF NOT FOUND THEN
            RETURN '{"refusal": "stale_key"}';
        END IF;
    END IF;
    SELECT * INTO person FROM users WHERE user_id = owner_key;
    IF person.disabled THEN
        RETURN '{"refusal": "user_disabled"}';
    END IF;
    IF is_present AND coalesce(person.last_seen_at < now() - interval '5 minutes', true) THEN
        DECLARE
            usual_timeout text := current_setting('lock_timeout');
        BEGIN
            -- A long transaction, such as a move, may be adding the same row.
            PERFORM set_config('lock_timeout', '10ms', true);
            PERFORM admit_owner(owner_key, NULL, true);
            UPDATE users SET last_seen_at = now()
            WHERE user_id = (SELECT user_id FROM users WHERE user_id = owner_key FOR NO KEY UPDATE SKIP LOCKED);
            PERFORM set_config('lock_timeout', usual_timeout, true);
        EXCEPTION WHEN SQLSTATE 'AN001' OR SQLSTATE 'AN002' OR lock_not_available OR disk_full THEN
            -- The user is being erased or moved, or just was, or there is no room. Their request may be a read.
            NULL;
        END;
    END IF;
    RETURN jsonb_build_object('groups', coalesce(person.groups, '{}'));
END $$;
