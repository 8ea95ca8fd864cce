-- Returns why a user may not call this model now, or null if they may.
-- `quota_error_from` of shared/limits/quotas.py turns the result into an API error.
CREATE FUNCTION refuse_call_v1(owner_key text, model text, rules jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    quota jsonb := spent_budget_v1(owner_key, 1, rules);
    models record;
BEGIN
    IF quota IS NOT NULL THEN
        RETURN jsonb_build_object('quota', quota);
    END IF;
    models := allowed_models_v1(owner_key, rules);
    IF NOT model = ANY (models.allowed) THEN
        RETURN jsonb_build_object(
            'model', model, 'allowed', models.allowed,
            'is_unpriced', models.unpriced ? model
        );
    END IF;
    RETURN NULL;
END $$;
