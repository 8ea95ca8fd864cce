-- Chooses a new turn's agent and model. Returns the fields to add to its spec, or a refusal of `accept_turn_v1`.
--
-- What the request names comes first, then what the turn inherits (`earlier`), then the chat's agent, and last the
-- defaults. `given -> 'agents'` has the models of each agent that the user may use, with its default model first,
-- and `given -> 'pins'` its version.
CREATE FUNCTION choose_agent_v1(owner_key text, given jsonb, limit_rules jsonb, chats_agent text, earlier jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    agents jsonb := given -> 'agents';
    agent text := given -> 'spec' ->> 'named_agent';
    model text := given -> 'spec' ->> 'named_model';
    earlier_agent text := usable_agent_v1(owner_key, agents, earlier ->> 'agent');
    -- A new version that names nothing keeps the replaced turn's names, with which the next request is compared.
    keeps_names boolean := given ? 'replaces' AND agent IS NULL AND model IS NULL;
    allowed text[] := (allowed_models_v1(owner_key, limit_rules)).allowed;
    chosen jsonb;
BEGIN
    -- Many clients name their agent in every request. That must not undo a handoff.
    IF agent = earlier ->> 'named_agent' AND agent <> earlier ->> 'agent' AND earlier_agent IS NOT NULL
        AND NOT given ? 'switch_agent'
    THEN
        agent := NULL;
        model := nullif(model, earlier ->> 'named_model');
    END IF;
    agent := coalesce(agent, earlier_agent, usable_agent_v1(owner_key, agents, chats_agent), 'default');
    IF NOT agents ? agent THEN
        RETURN '{"refusal": "no_agent"}';
    ELSIF agents -> agent = '[]' THEN
        RETURN jsonb_build_object('refusal', 'agent_without_model', 'agent', agent);
    ELSIF NOT agents -> agent ? model THEN
        RETURN jsonb_build_object('refusal', 'not_agents_model', 'agent', agent);
    END IF;

    IF model IS NULL THEN
        model := CASE
            WHEN agent = earlier_agent AND agents -> agent ? (earlier ->> 'model') THEN earlier ->> 'model'
            ELSE agents -> agent ->> 0
        END;
        IF NOT model = ANY (allowed) THEN
            model := coalesce((
                SELECT other FROM jsonb_array_elements_text(agents -> agent) other WHERE other = ANY (allowed) LIMIT 1
            ), model);
        END IF;
    END IF;
    IF NOT model = ANY (allowed) THEN
        RETURN refuse_call_v1(owner_key, model, limit_rules) || '{"refusal": "limit"}';
    END IF;

    chosen := jsonb_strip_nulls(jsonb_build_object(
        'agent', agent, 'model', model, 'allowed_models', allowed,
        'pins', jsonb_build_array(given -> 'pins' -> agent),
        'named_agent', CASE WHEN keeps_names THEN nullif(earlier ->> 'named_agent', '') END,
        'named_model', CASE WHEN keeps_names THEN nullif(earlier ->> 'named_model', '') END
    ));
    IF given ? 'inherits_params' AND jsonb_typeof(earlier -> 'params') = 'object' THEN
        chosen := chosen || jsonb_build_object('params', earlier -> 'params');
    END IF;
    RETURN chosen;
END $$;
