-- Ends a turn that is under way, and queues the next send that is held in its chat, or else its parent if that is due.
-- `ending` is an `Ending` of shared/turns/ending.py, and the result an `EndResult`.
--
-- A worker gives its `attempt_number`, and is refused with `fenced` if it no longer has the turn. Anyone else
-- gives null. An ending with another outcome is refused with `aborted` once an abort has been asked for.
CREATE FUNCTION end_turn_v1(chat bigint, turn_id uuid, attempt_number integer, ending jsonb) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    outcome text := ending ->> 'outcome';
    result jsonb := ending -> 'result';
    last jsonb := ending -> 'messages' -> -1;
    leaf bigint;
    turn record;
    held record;
    is_remembered boolean;
    notes_changed integer := 0;
    refusal text;
    successor uuid;
BEGIN
    -- The chat before the turn, as everywhere, or two writers could deadlock.
    leaf := (lock_chat_v1(chat)).leaf;
    SELECT t.session_id, t.keep, t.abort_requested_at, t.user_id, t.parent_id, t.status INTO turn FROM turns t
    WHERE id = turn_id AND ended_at IS NULL
        AND (attempt_number IS NULL OR (attempt = attempt_number AND status = 'running'))
    FOR NO KEY UPDATE;

    IF NOT FOUND THEN
        refusal := 'fenced';
    ELSIF turn.abort_requested_at IS NOT NULL AND outcome <> 'aborted' THEN
        refusal := 'aborted';
    ELSE
        is_remembered := outcome = 'done' OR (outcome = 'aborted' AND turn.keep);
        leaf := append_messages_v1(chat, leaf, ending -> 'messages');
        IF ending -> 'recipes' <> 'null' THEN
            PERFORM store_recipes_v1(chat, turn_id, ending -> 'recipes');
        END IF;
        IF outcome <> 'done' THEN
            UPDATE chat_messages SET status = outcome, rolled_back = NOT is_remembered
            WHERE session_id = turn.session_id;
        END IF;
        IF (result -> 'tool_calls')::integer > 0 THEN
            SELECT count(DISTINCT note_id) INTO notes_changed FROM note_changes c WHERE c.turn_id = turn_id;
            result := jsonb_set(result, '{notes_changed}', to_jsonb(notes_changed));
        END IF;
        UPDATE turns SET status = outcome, status_since = now(), ended_at = now(), answer_id = leaf,
            result = result, error = nullif(last -> 'error', 'null'),
            worker_id = NULL, waiting_for = NULL, credentials = NULL
        WHERE id = turn_id;

        -- The lock makes an abort come either before this choice, or after the chosen turn has started.
        SELECT id, spec, held_question INTO held FROM turns
        WHERE chat_id = chat AND ended_at IS NULL AND question_id IS NULL AND abort_requested_at IS NULL
        ORDER BY created_at LIMIT 1 FOR NO KEY UPDATE;
        IF FOUND THEN
            -- It goes to the agent that has the chat, unless its request chose another than this turn's did.
            IF held.spec @> '{"follows_handoffs": true}' AND last -> 'agent' <> held.spec -> 'agent'
                AND coalesce(held.spec ->> 'named_agent', '') IN ('', ending ->> 'named_agent')
            THEN
                held.spec := held.spec || jsonb_build_object(
                    'agent', last -> 'agent', 'model', last -> 'model_id', 'pins', ending -> 'last_pins'
                );
            END IF;
            leaf := append_messages_v1(chat, leaf, jsonb_build_array(held.held_question || jsonb_build_object(
                'session_id', gen_random_uuid(),
                'metadata', jsonb_build_object('custom_data', held.spec -> 'custom_data')
                    || coalesce(held.held_question -> 'metadata', '{}')
            )));
            UPDATE turns SET status = 'queued', status_since = now(), spec = held.spec, question_id = leaf,
                held_question = NULL
            WHERE id = held.id RETURNING id INTO successor;
        ELSIF turn.parent_id IS NOT NULL THEN
            successor := wake_parent_v1(turn.parent_id, turn.status = 'waiting');
        END IF;

        UPDATE chats SET leaf_id = leaf, updated_at = now(),
            memory = coalesce(CASE WHEN is_remembered THEN nullif(result -> 'memory', 'null') END, memory)
        WHERE id = chat;
        PERFORM queue_chats_v1(turn.user_id, ARRAY[chat]);
    END IF;

    -- Last, since an organisation's turns share the lock on its counter. The call is billed whoever has the turn.
    RETURN jsonb_build_object(
        'refusal', refusal, 'successor', successor, 'notes_changed', notes_changed,
        'is_closed', CASE WHEN ending -> 'closing' <> 'null' THEN close_call_v1(ending -> 'closing') ELSE false END
    );
END $$;
