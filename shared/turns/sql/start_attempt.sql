-- Returns all that a worker needs to run a turn that was just claimed for it: the JSON of a `Claim` of
-- agent_worker/turn/claim.py.
--
-- For a first attempt it also loads the path, and opens the ledger's row for the first model call, so that the
-- worker can call the model with no further round trip. `terms` has a `ModelTerms` for each model, and
-- `preamble_tokens` what a prompt and tools add to a request, by the `preamble_key` of an `AgentPin`.
CREATE FUNCTION start_attempt_v1(
    turn turns, time_queued interval, terms jsonb, preamble_tokens jsonb, may_call_model boolean
) RETURNS text LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    chat record;
    model text;
    pin jsonb := turn.spec -> 'pins' -> 0;
    path json;
    remembered json;
    memory_tokens integer := 0;
    tokens integer;
    ledger_row uuid;
BEGIN
    SELECT c.uid, c.private OR turn.spec @> '{"store": false}' AS is_private,
        coalesce((SELECT p.uid FROM chats p WHERE p.id = c.parent_id), c.uid) AS billed_uid,
        (SELECT content FROM chat_messages WHERE chat_id = c.id AND parent_id IS NULL) AS system,
        (SELECT uid FROM chat_messages WHERE id = turn.question_id) AS question_uid,
        EXISTS (SELECT FROM chat_messages WHERE chat_id = c.id AND attachments IS NOT NULL) AS has_attachments,
        ARRAY(
            SELECT (SELECT n.path FROM notes n WHERE n.id = note_id) FROM undone_changes
            WHERE chat_id = c.id LIMIT 30
        ) AS undone_notes,
        1 + (
            SELECT count(*) FROM chat_messages m
            WHERE parent_id = turn.question_id AND m.turn_id IS DISTINCT FROM turn.id AND deleted_at IS NULL
        ) AS version
    INTO chat FROM chats c WHERE c.id = turn.chat_id;

    IF turn.spec -> 'pins' @> '[{"remembers": true}]' AND NOT chat.is_private THEN
        -- The limit is the most that the setting `user_memories` can be. Each memory is sent with its id, of 10 tokens.
        SELECT coalesce(json_agg(newest), '[]'), coalesce(sum(10 + octet_length(newest.text) / 4), 0)
        INTO remembered, memory_tokens FROM (
            SELECT id, text FROM standing_memories_v1(turn.user_id) ORDER BY created_at DESC, id DESC LIMIT 1000
        ) newest;
    END IF;

    model := turn.spec ->> 'model';
    -- `terms` has the operator's models alone, and an organisation's own may have the name of one that it cannot use.
    IF turn.attempt = 1 AND turn.abort_requested_at IS NULL AND terms ? model
        AND NOT EXISTS (SELECT FROM org_models own WHERE own.owner = turn.org || chr(31) AND own.name = model)
    THEN
        SELECT loaded.messages, least(loaded.tokens, (terms -> model -> 'budget')::integer) INTO path, tokens
        FROM load_path_v1(turn.chat_id, turn.id, model, terms -> model) loaded;
        tokens := tokens + memory_tokens + coalesce((preamble_tokens -> (pin ->> 'preamble_key'))::integer, 0)
            + coalesce((pin -> 'added_tokens')::integer, 0);
        -- A turn with credentials first connects to its tool servers, which may take seconds.
        IF may_call_model AND turn.credentials IS NULL THEN
            INSERT INTO ledger (
                id, user_id, turn_id, chat_uid, round, purpose, model, agent, status, estimated, prompt_tokens, cost,
                agent_version, agent_source
            ) VALUES (
                gen_random_uuid(), turn.user_id, turn.id, chat.billed_uid, 1, 'answer', model, turn.spec ->> 'agent',
                'started', true, tokens, tokens * (terms -> model ->> 'prompt_price')::float8 / 1e6,
                (pin ->> 'version')::integer, pin ->> 'source'
            ) RETURNING id INTO ledger_row;
        END IF;
    END IF;

    RETURN json_build_object(
        'id', turn.id, 'attempt', turn.attempt, 'user_id', turn.user_id, 'chat_id', turn.chat_id,
        'chat_uid', chat.uid, 'session_id', turn.session_id, 'spec', turn.spec, 'credentials', turn.credentials,
        'created_at', turn.created_at, 'abort_requested', turn.abort_requested_at IS NOT NULL,
        'seconds_run', date_part('epoch', turn.time_run),
        'queued_seconds', date_part('epoch', time_queued),
        'system', chat.system, 'question_uid', chat.question_uid, 'chat_has_attachments', chat.has_attachments,
        'undone_notes', chat.undone_notes, 'version', chat.version, 'path', path,
        'is_private', chat.is_private, 'memories', remembered,
        'ledger_row', ledger_row, 'ledger_row_tokens', coalesce(tokens, 0)
    );
END $$;
