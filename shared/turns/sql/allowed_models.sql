-- Returns the models that a user may call, sorted, or null if they may call all.
--
-- A model must be on each list that is set for the user or their organisation and, under a cost budget, have
-- prices. `unpriced` lists those that such a budget rules out. `rules` is what `rules_json` of
-- shared/limits/quotas.py gives.
CREATE FUNCTION allowed_models_v1(owner_key text, rules jsonb, OUT allowed text[], OUT unpriced jsonb)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    org_key text := CASE WHEN strpos(owner_key, chr(31)) > 1 THEN split_part(owner_key, chr(31), 1) || chr(31) END;
    account record;
    has_cost_budget boolean := false;
    priced jsonb;
    lists jsonb[] := '{}';
    list jsonb;
BEGIN
    FOR account IN SELECT by_operator, by_admin FROM allowances WHERE owner IN (owner_key, org_key) LOOP
        has_cost_budget := has_cost_budget OR (account.by_operator || account.by_admin) ? 'cost_per_month';
        lists := lists || (account.by_operator -> 'models') || (account.by_admin -> 'models');
    END LOOP;
    IF has_cost_budget THEN
        -- An organisation's own model hides the operator's of that name.
        SELECT coalesce(jsonb_agg(name) FILTER (WHERE has_prices), '[]'), jsonb_agg(name) FILTER (WHERE NOT has_prices)
        INTO priced, unpriced FROM (
            SELECT DISTINCT ON (name) name, has_prices FROM (
                SELECT name, definition ? 'prices', true FROM org_models WHERE owner = org_key
                UNION ALL
                SELECT key, (value -> 'has_prices')::boolean, false FROM jsonb_each(rules -> 'models')
                WHERE value -> 'orgs' = 'null' OR value -> 'orgs' ? rtrim(org_key, chr(31))
            ) AS models (name, has_prices, is_own) ORDER BY name, is_own DESC
        ) AS usable;
        IF unpriced IS NOT NULL THEN
            lists := lists || priced;
        END IF;
    END IF;
    FOREACH list IN ARRAY array_remove(lists, NULL) LOOP
        allowed := ARRAY(
            SELECT DISTINCT model COLLATE "C" FROM jsonb_array_elements_text(list) model
            WHERE allowed IS NULL OR model = ANY (allowed) ORDER BY 1
        );
    END LOOP;
END $$;
