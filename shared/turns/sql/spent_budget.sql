-- Returns the `QuotaUsage` of a budget of which this share is used, or null. Of several, the one that resets last.
CREATE FUNCTION spent_budget_v1(owner_key text, share numeric, rules jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT to_jsonb(quota) FROM quota_usage_v1(owner_key, '{tokens_per_day, cost_per_month}', rules) quota
        WHERE used >= share * "limit" ORDER BY resets_at DESC, whole_org LIMIT 1
    );
END $$;
