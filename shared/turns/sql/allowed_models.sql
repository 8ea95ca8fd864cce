-- Returns the models that a user may call, sorted, or null if they may call all.
--
-- A model must be on each list that is set for the user or their organisation and, under a cost budget, have
-- prices. `rules` is what `rules_json` of shared/limits/quotas.py gives.
CREATE FUNCTION allowed_models_v1(owner_key text, rules jsonb, OUT allowed text[], OUT has_cost_budget boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    org_key text := CASE WHEN strpos(owner_key, chr(31)) > 1 THEN split_part(owner_key, chr(31), 1) || chr(31) END;
    account record;
    lists jsonb[] := '{}';
    list jsonb;
BEGIN
    has_cost_budget := false;
    FOR account IN SELECT by_operator, by_admin FROM allowances WHERE owner IN (owner_key, org_key) LOOP
        has_cost_budget := has_cost_budget OR (account.by_operator || account.by_admin) ? 'cost_per_month';
        lists := lists || (account.by_operator -> 'models') || (account.by_admin -> 'models');
    END LOOP;
    IF has_cost_budget AND rules -> 'unpriced' <> '[]' THEN
        lists := lists || (rules -> 'priced');
    END IF;
    FOREACH list IN ARRAY array_remove(lists, NULL) LOOP
        allowed := ARRAY(
            SELECT DISTINCT model COLLATE "C" FROM jsonb_array_elements_text(list) model
            WHERE allowed IS NULL OR model = ANY (allowed) ORDER BY 1
        );
    END LOOP;
END $$;
