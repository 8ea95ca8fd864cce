-- Returns the memories of a user that count: those that are not forgotten or undone, and whose message and chat
-- are not deleted.
CREATE FUNCTION standing_memories_v1(owner_key text) RETURNS SETOF memories LANGUAGE sql STABLE AS $$
    SELECT * FROM memories
    WHERE user_id = owner_key AND forgotten_by IS NULL AND NOT undone AND (message_id IS NULL OR (
        SELECT m.deleted_at IS NULL AND (SELECT c.deleted_at IS NULL FROM chats c WHERE c.id = m.chat_id)
        FROM chat_messages m WHERE m.id = message_id
    ))
$$;
