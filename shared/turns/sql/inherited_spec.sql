-- Returns the agent and the model that a new turn inherits from an earlier turn of its chat, as fields of a spec.
--
-- `start` is the message that the turn replaces, or else the one that it follows. A held turn inherits from the
-- turn in front of it. A regeneration inherits the `params` of the answer that it replaces too.
CREATE FUNCTION inherited_spec_v1(
    chat bigint, start bigint, is_held boolean, is_new_version boolean, is_regeneration boolean
) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    answer record;
    earlier jsonb;
BEGIN
    IF chat IS NULL THEN
        RETURN '{}';
    ELSIF is_held THEN
        SELECT spec INTO earlier FROM turns WHERE chat_id = chat AND ended_at IS NULL ORDER BY created_at DESC LIMIT 1;
        RETURN earlier - 'params';
    END IF;

    SELECT id, agent, turn_id INTO answer FROM chat_messages WHERE id = start;
    IF answer.turn_id IS NULL THEN
        -- A question's own answer comes before the one above it.
        SELECT id, agent, turn_id INTO answer FROM chat_messages
        WHERE turn_id IS NOT NULL AND id = ANY (ARRAY[
            (SELECT id FROM chat_messages WHERE parent_id = start AND is_active),
            (SELECT parent_id FROM chat_messages WHERE id = start)
        ]) ORDER BY id DESC LIMIT 1;
    END IF;
    SELECT spec INTO earlier FROM turns WHERE id = answer.turn_id;

    IF earlier IS NULL THEN
        -- A client that has edited its list's first question starts again as the chat did.
        SELECT spec INTO earlier FROM turns WHERE chat_id = chat ORDER BY created_at LIMIT 1;
    ELSIF is_new_version AND answer.id >= start THEN
        -- A new version starts as the replaced answer did, whichever agent finished that.
        IF is_regeneration THEN
            RETURN earlier;
        END IF;
    ELSIF answer.agent <> earlier ->> 'agent' THEN
        -- After a handoff the chat goes on with the new agent, and so with that agent's model.
        earlier := earlier - 'model' || jsonb_build_object('agent', answer.agent);
    END IF;
    RETURN coalesce(earlier - 'params', '{}');
END $$;
