-- Finds a chat's message by the id that its client gave it, or by our id of the message or of its session.
--
-- `named` is a `_Reference` of gateway/turns/placement/by_client_ids.py, and the result a `_FoundMessage`, or null.
-- The versions of a question share a client's id, so the one on the active path comes first, and then the newest.
CREATE FUNCTION find_message_v1(chat bigint, leaf bigint, named jsonb, roles text[], must_match_text boolean)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    our_id uuid := named ->> 'uid';
    ids bigint[] := ARRAY(SELECT id FROM chat_messages WHERE client_id = named ->> 'client_id' AND chat_id = chat);
BEGIN
    IF our_id IS NOT NULL THEN
        ids := ids || ARRAY(
            SELECT id FROM chat_messages WHERE uid = our_id
            UNION ALL SELECT id FROM chat_messages WHERE session_id = our_id
            UNION ALL SELECT question_id FROM turns
            WHERE chat_id = chat AND ended_at IS NULL AND question_id IS NOT NULL AND session_id = our_id
        );
    END IF;
    IF ids <> '{}' THEN
        ids := ARRAY(
            SELECT id FROM chat_messages
            WHERE id = ANY (ids) AND chat_id = chat AND deleted_at IS NULL AND role = ANY (roles)
                AND (NOT must_match_text OR has_text_v1(content, metadata, named))
            ORDER BY id
        );
    END IF;
    IF ids = '{}' THEN
        RETURN NULL;
    END IF;
    WHILE leaf > ids[1] AND leaf <> ALL (ids) LOOP
        SELECT parent_id INTO leaf FROM chat_messages WHERE id = leaf;
    END LOOP;
    RETURN (
        SELECT jsonb_build_object(
            'id', id, 'uid', uid, 'parent_id', parent_id, 'is_on_path', id = leaf,
            'is_same', (
                has_text_v1(content, metadata, named)
                AND attachments IS NOT DISTINCT FROM nullif(named -> 'attachments', 'null')
            ) IS TRUE
        ) FROM chat_messages WHERE id = CASE WHEN leaf = ANY (ids) THEN leaf ELSE ids[cardinality(ids)] END
    );
END $$;
