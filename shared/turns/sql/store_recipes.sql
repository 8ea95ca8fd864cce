-- Stores the recipes of a turn's model requests, and the texts that they name.
--
-- `added` is a `NewRecipes` of agent_worker/turn/recipes.py. The caller holds the chat's lock.
CREATE FUNCTION store_recipes_v1(chat bigint, turn uuid, added jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO request_recipes (turn_id, call_id, recipe)
    SELECT turn, key::uuid, value FROM jsonb_each_text(added -> 'recipes')
    ON CONFLICT (turn_id, call_id) DO UPDATE SET recipe = excluded.recipe;

    IF added -> 'chat_texts' <> '{}' OR added -> 'org_texts' <> '{}' THEN
        -- In order, since two turns that add the same texts wait for each other.
        INSERT INTO request_texts (digest, content, chat_id, org)
        SELECT key, value, chat, NULL FROM jsonb_each_text(added -> 'chat_texts')
        UNION ALL
        SELECT key, value, NULL, added ->> 'org' FROM jsonb_each_text(added -> 'org_texts')
        ORDER BY 1 ON CONFLICT DO NOTHING;
    END IF;
END $$;
