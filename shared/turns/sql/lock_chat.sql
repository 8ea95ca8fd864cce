-- Takes the lock that comes before every write to a chat's turns. Returns the chat's leaf, and the id of the chat
-- that its model calls are billed to.
--
-- A sub-agent's chat shares both the lock and the bill of its parent's chat, so a family's writers cannot deadlock.
CREATE FUNCTION lock_chat_v1(chat bigint, OUT leaf bigint, OUT billed_uid uuid) LANGUAGE plpgsql AS $$
BEGIN
    SELECT leaf_id, uid INTO leaf, billed_uid FROM chats WHERE id = chat AND parent_id IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        SELECT uid INTO billed_uid FROM chats WHERE id = (SELECT parent_id FROM chats WHERE id = chat) FOR NO KEY UPDATE;
        SELECT leaf_id INTO leaf FROM chats WHERE id = chat;
    END IF;
END $$;
