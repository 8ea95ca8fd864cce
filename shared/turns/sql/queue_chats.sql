-- Has the indexer add the new messages of some chats to the search of chats, if their user has ever used it.
CREATE FUNCTION queue_chats_v1(owner_key text, chat_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT searches_chats FROM users WHERE user_id = owner_key) THEN
        INSERT INTO note_tasks (kind, subject_id, owner)
        SELECT 'chat', id, owner_key FROM chats WHERE id = ANY (chat_ids) AND NOT private AND deleted_at IS NULL
        ORDER BY id
        ON CONFLICT (kind, subject_id) DO UPDATE SET owner = excluded.owner, claim = NULL, due_at = now();
    END IF;
END $$;
