-- Reads what a chat has of a client's own list of messages, or returns null if the user has no chat with this key.
--
-- `sent` is a `_SentList` of gateway/turns/placement/by_client_ids.py, and the result a `_ListMatch` there.
CREATE FUNCTION match_list_v1(owner_key text, chat_key text, sent jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    question jsonb := sent -> 'question';
    earlier jsonb := sent -> 'earlier';
    earlier_count integer := jsonb_array_length(earlier);
    stopped_since timestamptz := now() - make_interval(secs => (sent -> 'repeat_seconds')::float8);
    chat record;
    message record;
    named jsonb;
    previous bigint;
    step bigint;
    path_ids bigint[] := '{}';
BEGIN
    SELECT id, uid, leaf_id, updated_at, list_had_history INTO chat FROM chats
    WHERE user_id = owner_key AND key = chat_key AND deleted_at IS NULL;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    named := find_message_v1(chat.id, chat.leaf_id, question, '{user}', false);

    -- Find the newest of the earlier questions that is stored, on any branch. A refused one is not stored.
    FOR place IN 0 .. earlier_count - 1 LOOP
        CONTINUE WHEN NOT earlier -> place ? 'client_id';
        previous := find_message_v1(chat.id, chat.leaf_id, earlier -> place, '{user}', true) -> 'id';
        EXIT WHEN previous IS NOT NULL;
    END LOOP;
    -- If no id is known, look for the same run of texts near the end of the active path.
    IF previous IS NULL AND earlier_count > 0 THEN
        step := chat.leaf_id;
        WHILE step IS NOT NULL AND cardinality(path_ids) < (sent -> 'max_questions')::integer LOOP
            SELECT parent_id, role INTO message FROM chat_messages WHERE id = step;
            IF message.role = 'user' THEN
                path_ids := path_ids || step;
            END IF;
            step := message.parent_id;
        END LOOP;
        SELECT path_ids[first] INTO previous FROM generate_series(1, cardinality(path_ids)) first
        WHERE NOT EXISTS (
            SELECT FROM generate_series(0, earlier_count - 1) place
            WHERE NOT (
                SELECT has_text_v1(content, metadata, earlier -> place) FROM chat_messages
                WHERE id = path_ids[first + place]
            )
        ) LIMIT 1;
    END IF;

    RETURN jsonb_build_object(
        'chat_uid', chat.uid, 'updated_at', chat.updated_at, 'list_had_history', chat.list_had_history,
        'named', named,
        'root_id', CASE WHEN previous IS NULL THEN
            (SELECT id FROM chat_messages WHERE chat_id = chat.id AND parent_id IS NULL)
        END,
        'end_of_previous', coalesce((
            SELECT max(id) FROM chat_messages WHERE session_id = (
                SELECT session_id FROM chat_messages WHERE parent_id = previous AND is_active AND role = 'assistant'
            )
        ), previous),
        'turn_of_named', (
            SELECT id FROM turns
            WHERE question_id = (named -> 'id')::bigint
                AND (SELECT deleted_at FROM chat_messages WHERE id = answer_id) IS NULL
            ORDER BY created_at DESC LIMIT 1
        ),
        'recent_equal_turn', (
            SELECT id FROM turns
            WHERE chat_id = chat.id
                AND created_at > stopped_since - make_interval(secs => (sent -> 'turn_seconds')::float8)
                AND (ended_at IS NULL OR abort_requested_at > stopped_since) AND (
                    SELECT deleted_at IS NULL AND client_id IS NOT DISTINCT FROM sent ->> 'question_client_id'
                        AND has_text_v1(content, metadata, question)
                        AND attachments IS NOT DISTINCT FROM nullif(question -> 'attachments', 'null')
                    FROM chat_messages WHERE id = question_id
                )
            ORDER BY created_at DESC LIMIT 1
        )
    );
END $$;
