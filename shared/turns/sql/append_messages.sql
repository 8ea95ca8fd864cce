-- Inserts messages as a chain below `parent`, and returns the id of the last one.
--
-- Each element of `messages` has the columns of `chat_messages` by name. The caller holds the chat's lock,
-- and moves the chat's leaf.
CREATE FUNCTION append_messages_v1(chat bigint, parent bigint, messages jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    m chat_messages;
BEGIN
    FOR place IN 0 .. jsonb_array_length(messages) - 1 LOOP
        m := jsonb_populate_record(NULL::chat_messages, messages -> place);
        INSERT INTO chat_messages (
            chat_id, parent_id, uid, session_id, turn_id, client_id, editor_id, role, content, parts, reasoning,
            agent, model_id, tool_calls, tool_call_id, attachments, provider_state, broken_calls, results_shown,
            error, sources, metadata, agent_version, agent_source
        ) VALUES (
            chat, parent, m.uid, m.session_id, m.turn_id, m.client_id, m.editor_id, m.role, m.content, m.parts,
            m.reasoning, m.agent, m.model_id, m.tool_calls, m.tool_call_id, m.attachments, m.provider_state,
            m.broken_calls, m.results_shown, m.error, coalesce(m.sources, '[]'), coalesce(m.metadata, '{}'),
            m.agent_version, m.agent_source
        ) RETURNING id INTO parent;
    END LOOP;
    RETURN parent;
END $$;
