-- Returns the user's newest turns for the questions with this digest, those in deleted chats too.
--
-- The result is a `KnownTurns` of gateway/chats/known_histories.py. Many of a user's chats may begin with the same
-- words, so at most `max_count` questions and turns are read.
CREATE FUNCTION turns_for_question_v1(owner_key text, digest text, max_count integer) RETURNS jsonb
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    questions bigint[] := ARRAY(
        SELECT id FROM chat_messages WHERE client_id = digest ORDER BY chat_id DESC LIMIT max_count
    );
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'turns', coalesce(jsonb_agg(known), '[]'), 'has_more', max_count IN (count(*), cardinality(questions))
        ) FROM (
            SELECT t.id, t.answer_id, t.session_id, t.waits, t.waiting_for,
                t.result -> 'answer' AS answer, t.result -> 'output' AS output,
                coalesce(t.spec -> 'protocol' ->> 'instructions_digest', '') AS instructions_digest,
                (SELECT parent_id FROM chat_messages WHERE id = t.question_id) AS above_question_id,
                chat.uid AS chat_id, chat.deleted_at IS NOT NULL AS is_in_deleted_chat,
                (SELECT deleted_at IS NULL AND NOT (rolled_back OR t.is_unstored) FROM chat_messages WHERE id = t.answer_id)
                    IS TRUE AS has_kept_answer
            FROM turns t, LATERAL (SELECT uid, user_id, deleted_at FROM chats WHERE id = t.chat_id LIMIT 1) chat
            WHERE t.question_id = ANY (questions) AND chat.user_id = owner_key
            ORDER BY t.created_at DESC LIMIT max_count
        ) known
    );
END $$;
