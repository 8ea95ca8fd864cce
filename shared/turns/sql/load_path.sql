-- Reads the end of a chat's active path for a model request.
--
-- `terms` is a `ModelTerms` of agent_worker/turn/claim.py. `messages` is a JSON array of `PathRow`, oldest
-- first, and `tokens` a rough count of their text. With `before`, it reads the path that led to that message,
-- and nothing that was stored since.
CREATE FUNCTION load_path_v1(
    chat bigint, turn uuid, model_name text, terms jsonb, before bigint DEFAULT NULL,
    OUT messages json, OUT tokens bigint
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    summary_budget integer := terms -> 'budget';
    max_bytes integer := terms -> 'max_bytes';
    enough_bytes integer := terms -> 'enough_bytes';
    with_reasoning boolean := terms -> 'with_reasoning';
BEGIN
    -- The walk goes up from the leaf. It stops at a question, once it has passed a summary and `enough_bytes`
    -- or, with no summary, `max_bytes`. A huge message counts only for part of that, since it would be cut.
    WITH RECURSIVE path AS (
        SELECT m AS message, NULL::text AS summary, false AS forced, false AS summarised,
            false AS forgotten, 0::bigint AS size
        FROM chat_messages m WHERE id = CASE
            WHEN before IS NULL THEN (SELECT leaf_id FROM chats WHERE id = chat)
            ELSE (SELECT parent_id FROM chat_messages WHERE id = before)
        END
        UNION ALL
        SELECT parent.m, s.content, s.forced_by <> '', summarised OR s.content IS NOT NULL, parent.forgotten,
            path.size + CASE
                WHEN parent.forgotten OR parent.turn_id = turn THEN 0 ELSE least(parent.size, max_bytes / 64)
            END
        FROM path CROSS JOIN LATERAL (
            SELECT m, id, role, turn_id,
                16 + octet_length(content) + coalesce(octet_length(parts::text), 0) AS size,
                -- A question's answers share it, so it is forgotten with the one that is on the path.
                rolled_back OR (role = 'user' AND (path.message).rolled_back) AS forgotten
            FROM chat_messages m WHERE id = (path.message).parent_id LIMIT 1
        ) parent LEFT JOIN LATERAL (
            SELECT content, forced_by FROM summaries
            WHERE message_id = parent.id AND budget = summary_budget AND forced_by IN ('', model_name)
            ORDER BY forced_by DESC LIMIT 1
        ) s ON true
        WHERE (path.size < max_bytes AND NOT (summarised AND path.size > enough_bytes)) OR parent.role = 'user'
    ), wanted AS (
        SELECT (message).*, summary, forced, false AS left_out FROM path WHERE NOT forgotten
        UNION ALL
        -- The tool calls of all other answers are read too, since their effects hold on every branch.
        SELECT *, NULL, NULL, true FROM chat_messages
        WHERE chat_id = chat AND id > (SELECT min((message).id) FROM path) AND (before IS NULL OR id < before)
            AND (role = 'tool' OR tool_calls IS NOT NULL) AND deleted_at IS NULL
            AND id NOT IN (SELECT (message).id FROM path WHERE NOT forgotten)
    )
    SELECT json_agg(shown ORDER BY id), sum(4 + octet_length(content) / 4) INTO messages, tokens FROM (
        SELECT id, parent_id, uid, role, summary, forced, left_out, rolled_back, tool_calls, tool_call_id, provider_state,
            broken_calls, results_shown, parts, attachments,
            CASE WHEN left_out THEN '' ELSE content END AS content,
            CASE WHEN role = 'tool' THEN metadata END AS metadata,
            CASE WHEN role = 'tool' THEN sources END AS sources,
            CASE WHEN with_reasoning THEN reasoning END AS reasoning
        FROM wanted
    ) shown;
END $$;
