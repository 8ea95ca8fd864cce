-- Returns `agent` if it is a key of `agents`. If the user's organisation has deleted it, returns the nearest of
-- its bases that is. Otherwise returns null.
CREATE FUNCTION usable_agent_v1(owner_key text, agents jsonb, agent text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tried text[] := '{}';
BEGIN
    WHILE NOT agents ? agent LOOP
        IF agent = ANY (tried) THEN
            RETURN NULL;
        END IF;
        tried := tried || agent;
        SELECT successor INTO agent FROM org_agents
        WHERE owner = CASE WHEN strpos(owner_key, chr(31)) > 1 THEN split_part(owner_key, chr(31), 1) || chr(31) ELSE '' END
            AND name = agent;
    END LOOP;
    RETURN agent;
END $$;
