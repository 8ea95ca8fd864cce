-- Finds a turn of this user that has ended after so many waits, and whose answer is stored and not deleted.
-- The result is an `EndedTurn` of gateway/chats/known_histories.py, or null.
CREATE FUNCTION find_ended_turn_v1(owner_key text, turn uuid, wait_count bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'chat_uid', chat.uid, 'answer_id', answer.id, 'answer_uid', answer.uid,
            'echo', t.spec -> 'protocol' -> 'echoes' -> -1
        ) FROM turns t,
            LATERAL (SELECT uid, user_id, deleted_at FROM chats WHERE id = t.chat_id LIMIT 1) chat,
            LATERAL (SELECT id, uid, deleted_at FROM chat_messages WHERE id = t.answer_id LIMIT 1) answer
        WHERE t.id = turn AND jsonb_array_length(t.waits) = wait_count AND NOT t.is_unstored
            AND chat.user_id = owner_key AND chat.deleted_at IS NULL AND answer.deleted_at IS NULL
    );
END $$;
