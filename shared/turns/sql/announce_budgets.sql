-- Emits `budget.reached` for each spent budget of a user or of their organisation, once for a limit and a period.
-- `rules` are as for `quota_usage_v1`.
CREATE FUNCTION announce_budgets_v1(owner_key text, rules jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    quota record;
BEGIN
    IF NOT is_event_wanted_v1('budget.reached', owner_key) THEN
        RETURN;
    END IF;
    FOR quota IN
        SELECT * FROM quota_usage_v1(owner_key, '{tokens_per_day, cost_per_month}', rules)
        -- An organisation's own key, which pays for its notes, is no user.
        WHERE used >= "limit" AND (whole_org OR right(owner_key, 1) <> chr(31))
    LOOP
        INSERT INTO announced_budgets (digest, resets_at) VALUES (
            sha256(convert_to(jsonb_build_array(
                CASE WHEN quota.whole_org THEN split_part(owner_key, chr(31), 1) ELSE owner_key END,
                quota.whole_org, quota.name, quota.limit, extract(epoch FROM quota.resets_at)
            )::text, 'UTF8')),
            quota.resets_at
        ) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            PERFORM emit_event_v1('budget.reached', owner_key, jsonb_build_object(
                'budget', quota.name, 'scope', CASE WHEN quota.whole_org THEN 'org' ELSE 'user' END
            ));
        END IF;
    END LOOP;
END $$;
