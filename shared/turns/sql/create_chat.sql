-- Inserts a chat together with its root, the system message, and returns the chat.
CREATE FUNCTION create_chat_v1(
    owner_key text, chat_key text, new_title text, system text, first_agent text, is_private boolean DEFAULT false
) RETURNS chats LANGUAGE plpgsql AS $$
DECLARE
    chat chats;
BEGIN
    INSERT INTO chats (uid, user_id, key, title, agent, private, leaf_id)
    VALUES (gen_random_uuid(), owner_key, chat_key, new_title, first_agent, is_private, nextval('chat_messages_id_seq'))
    RETURNING * INTO chat;
    INSERT INTO chat_messages (id, chat_id, uid, session_id, role, content)
    VALUES (chat.leaf_id, chat.id, gen_random_uuid(), gen_random_uuid(), 'system', system);
    RETURN chat;
END $$;
