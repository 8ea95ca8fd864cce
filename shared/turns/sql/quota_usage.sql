-- Returns the limits of these names that are in force for a user and then for their organisation, each with how
-- much of it is used. A row is a `QuotaUsage` of shared/limits/quotas.py, and `rules` what `rules_json` there gives.
--
-- The operator's limit for a user replaces the deployment's default, and an admin's can only lower it.
CREATE FUNCTION quota_usage_v1(owner_key text, names text[], rules jsonb) RETURNS TABLE (
    name text, whole_org boolean, "limit" numeric, used numeric, set_by text, resets_at timestamptz,
    read_at timestamptz
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    org_name text := CASE WHEN strpos(owner_key, chr(31)) > 1 THEN split_part(owner_key, chr(31), 1) END;
    today date := now() AT TIME ZONE 'UTC';
    first_of_month date := date_trunc('month', today::timestamp);
    account_key text;
    operators jsonb;
    admins jsonb;
    default_limit numeric;
BEGIN
    read_at := now();
    FOREACH whole_org IN ARRAY ARRAY[false, true] LOOP
        account_key := CASE WHEN whole_org THEN org_name || chr(31) ELSE owner_key END;
        CONTINUE WHEN account_key IS NULL;
        SELECT by_operator, by_admin INTO operators, admins FROM allowances WHERE owner = account_key;
        FOREACH name IN ARRAY names LOOP
            default_limit := CASE
                WHEN NOT whole_org AND operators ->> name IS NULL THEN rules -> 'defaults' ->> name
            END;
            "limit" := least(default_limit, (operators ->> name)::numeric, (admins ->> name)::numeric);
            CONTINUE WHEN "limit" IS NULL;
            set_by := CASE "limit"
                WHEN default_limit THEN 'default' WHEN (operators ->> name)::numeric THEN 'operator' ELSE 'admin'
            END;
            resets_at := NULL;
            CASE name
            WHEN 'tokens_per_day' THEN
                SELECT tokens INTO used FROM spending s
                WHERE owner = account_key AND s.whole_org = whole_org AND day = today;
                resets_at := (today + 1)::timestamp AT TIME ZONE 'UTC';
            WHEN 'cost_per_month' THEN
                SELECT sum(cost) INTO used FROM spending s
                WHERE owner = account_key AND s.whole_org = whole_org AND day >= first_of_month;
                resets_at := (first_of_month + interval '1 month') AT TIME ZONE 'UTC';
            WHEN 'turns_per_minute' THEN
                IF whole_org THEN
                    SELECT count(*), min(at) INTO used, resets_at FROM turn_starts
                    WHERE org = org_name AND at > now() - interval '1 minute';
                ELSE
                    SELECT count(*), min(at) INTO used, resets_at FROM turn_starts
                    WHERE user_id = owner_key AND at > now() - interval '1 minute';
                END IF;
                resets_at := resets_at + interval '1 minute';
            WHEN 'live_turns' THEN
                -- A turn and its sub-agents count as one.
                IF whole_org THEN
                    SELECT count(DISTINCT coalesce(parent_id, id)) INTO used FROM turns
                    WHERE org = org_name AND status IN ('queued', 'running');
                ELSE
                    SELECT count(DISTINCT coalesce(parent_id, id)) INTO used FROM turns
                    WHERE user_id = owner_key AND status IN ('queued', 'running');
                END IF;
            WHEN 'note_bytes' THEN
                IF whole_org THEN
                    SELECT sum(stored_bytes) INTO used FROM note_owners WHERE tenant = account_key;
                ELSE
                    SELECT stored_bytes INTO used FROM note_owners WHERE owner = account_key;
                END IF;
            END CASE;
            used := coalesce(used, 0);
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;
