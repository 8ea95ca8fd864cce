-- Accepts a turn from any protocol: it locks, checks, and stores the question and the queued or held turn.
--
-- `given` is a `_NewTurn` of shared/accepting/accept.py. The result is a `_StoredTurn` there, or else an object whose
-- `refusal` names the check that failed. Every check comes before the first write, so a refusal stores nothing
-- but the event `budget.reached`.
-- `owner_check` is the setting of shared/db/owner_check.py, or null in a transaction, which has set that itself.
CREATE FUNCTION accept_turn_v1(owner_key text, given jsonb, limit_rules jsonb, owner_check text) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    turn_id uuid := given ->> 'id';
    session_id uuid := given ->> 'session_id';
    spec jsonb := given -> 'spec';
    question jsonb := given -> 'question';
    below bigint := given -> 'below';
    replaces bigint := given -> 'replaces';
    if_busy text := given ->> 'if_busy';
    idempotency_key bytea := decode(given ->> 'idempotency_key', 'base64');
    request_hash bytea := decode(given ->> 'request_hash', 'base64');
    org_key text := CASE WHEN strpos(owner_key, chr(31)) > 1 THEN split_part(owner_key, chr(31), 1) || chr(31) END;
    parent_turn uuid := spec ->> 'parent_id';
    parent turns;
    caller jsonb;
    chat chats;
    earlier record;
    live_turn uuid;
    is_held boolean;
    quota jsonb;
    decided jsonb;
    attached jsonb := nullif(question -> 'attachments', 'null');
    attachment_ids uuid[];
    question_id bigint;
    question_uid uuid := question ->> 'uid';
    leaf bigint;
    worker workers;
    turn turns;
BEGIN
    -- Outside a transaction this runs on a connection that all users share, so it hardly waits for a lock.
    IF owner_check IS NOT NULL THEN
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            RETURN '{"refusal": "needs_transaction"}';
        END IF;
        PERFORM set_config('lock_timeout', '10ms', true), set_config('anabranch.request', owner_check, true);
    END IF;

    -- The user's lock makes their limits, idempotency keys and chat keys hold across gateways.
    PERFORM pg_advisory_xact_lock((given -> 'user_lock')::bigint);
    caller := see_user_v1(owner_key, given ->> 'unverified_key', NOT given ? 'is_unattended');
    IF caller ? 'refusal' THEN
        RETURN caller;
    END IF;
    IF idempotency_key IS NOT NULL THEN
        SELECT t.id, t.request_hash INTO earlier FROM turns t WHERE t.idempotency_key = idempotency_key;
        IF earlier.request_hash = request_hash THEN
            RETURN jsonb_build_object('refusal', 'repeat', 'turn_id', earlier.id);
        ELSIF FOUND THEN
            RETURN '{"refusal": "idempotency_key_reused"}';
        END IF;
    END IF;

    -- Only the attempt that has a turn may start a sub-agent for it, so that no child outlives its parent.
    IF parent_turn IS NOT NULL THEN
        PERFORM lock_chat_v1(t.chat_id) FROM turns t WHERE t.id = parent_turn;
        SELECT * INTO parent FROM turns t WHERE t.id = parent_turn AND t.attempt = (given -> 'parent_attempt')::integer
            AND t.status = 'running' AND t.abort_requested_at IS NULL;
        IF NOT FOUND THEN
            RETURN '{"refusal": "parent_stopped"}';
        END IF;
    END IF;

    -- Lock the chat, and check that the placement still holds. `chat` stays null for a new chat.
    IF given ? 'chat_uid' THEN
        -- With `=` the planner may choose to scan the index of all the user's chats.
        SELECT * INTO chat FROM chats
        WHERE uid = (given ->> 'chat_uid')::uuid AND user_id IS NOT DISTINCT FROM owner_key AND deleted_at IS NULL
            AND chats.parent_id IS NULL
        FOR NO KEY UPDATE;
        IF NOT FOUND THEN
            RETURN '{"refusal": "no_chat"}';
        END IF;
    ELSIF given ? 'chat_key' THEN
        SELECT * INTO chat FROM chats
        WHERE key = given ->> 'chat_key' AND user_id = owner_key AND deleted_at IS NULL FOR NO KEY UPDATE;
    END IF;
    IF (given ? 'expects_new_chat' AND chat.id IS NOT NULL)
        OR chat.updated_at <> (given ->> 'expected_updated_at')::timestamptz
        OR chat.leaf_id <> (given -> 'expected_leaf_id')::bigint
    THEN
        RETURN '{"refusal": "stale"}';
    END IF;
    IF given ? 'private' AND NOT chat.private THEN
        RETURN '{"refusal": "not_private"}';
    END IF;
    IF below IS NOT NULL THEN
        PERFORM FROM chat_messages WHERE id = coalesce(replaces, below) AND chat_id = chat.id AND deleted_at IS NULL;
        IF NOT FOUND THEN
            RETURN '{"refusal": "no_message"}';
        END IF;
    END IF;
    SELECT id INTO live_turn FROM turns t WHERE chat_id = chat.id AND ended_at IS NULL AND t.question_id IS NOT NULL;
    is_held := live_turn IS NOT NULL AND if_busy = 'queue' AND question IS NOT NULL AND below IS NULL;

    -- An organisation with a limit on turns has them accepted one at a time.
    IF org_key IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended(org_key, 2)) FROM allowances
        WHERE owner = org_key AND by_operator ?| '{live_turns, turns_per_minute}';
    END IF;
    -- A turn that is about to be interrupted makes room. Of several limits, the one that resets last is told.
    SELECT to_jsonb(q) INTO quota
    FROM quota_usage_v1(owner_key, '{tokens_per_day, cost_per_month, turns_per_minute, live_turns}', limit_rules) q
    WHERE used - (name = 'live_turns' AND if_busy = 'interrupt' AND live_turn IS NOT NULL)::integer
        >= "limit" / CASE WHEN name IN ('live_turns', 'turns_per_minute') AND given ? 'is_unattended' THEN 2 ELSE 1 END
        -- A sub-agent runs in the place that its parent was given, so only the budgets can refuse it.
        AND (parent_turn IS NULL OR name IN ('tokens_per_day', 'cost_per_month'))
    ORDER BY "limit" = 0 DESC, resets_at DESC NULLS LAST, whole_org LIMIT 1;
    IF FOUND THEN
        PERFORM announce_budgets_v1(owner_key, limit_rules);
        RETURN jsonb_build_object('refusal', 'limit', 'quota', quota);
    END IF;

    -- This comes before `busy`, so that a request that will be refused interrupts nothing.
    IF given ? 'expected_leaf' AND (live_turn IS NULL OR if_busy = 'interrupt') THEN
        PERFORM FROM chat_messages WHERE id = chat.leaf_id AND uid = (given ->> 'expected_leaf')::uuid;
        IF NOT FOUND THEN
            RETURN '{"refusal": "stale_parent"}';
        END IF;
    END IF;

    -- The agents and models in `given` are from the gateway's cache.
    IF (SELECT revision FROM catalogue_revisions WHERE owner = coalesce(org_key, ''))
        IS DISTINCT FROM (spec ->> 'catalogue_revision')::uuid
    THEN
        RETURN '{"refusal": "stale_catalogue"}';
    END IF;
    decided := choose_agent_v1(
        owner_key, given, limit_rules, chat.agent,
        inherited_spec_v1(chat.id, coalesce(replaces, below, chat.leaf_id), is_held, replaces IS NOT NULL, question IS NULL)
    );
    IF decided ? 'refusal' THEN
        RETURN decided;
    ELSIF decided ->> 'agent' <> given ->> 'screened_for' THEN
        RETURN jsonb_build_object('refusal', 'not_screened', 'agent', decided -> 'agent', 'chat_uid', chat.uid);
    END IF;

    IF question IS NULL THEN
        SELECT uid, attachments INTO question_uid, attached FROM chat_messages WHERE id = below;
    ELSIF attached IS NOT NULL THEN
        -- The lock keeps the attachments from being removed as unused before this commits.
        attachment_ids := ARRAY(
            SELECT id FROM attachments
            WHERE id = ANY (ARRAY(SELECT (value ->> 'id')::uuid FROM jsonb_array_elements(attached)))
                AND user_id = owner_key
            ORDER BY id FOR KEY SHARE
        );
        IF cardinality(attachment_ids) < jsonb_array_length(attached) THEN
            RETURN '{"refusal": "no_attachment"}';
        END IF;
    END IF;
    IF attached IS NOT NULL AND given -> 'models_without_vision' ? (decided ->> 'model') THEN
        PERFORM FROM jsonb_array_elements(attached) WHERE given -> 'image_types' ? (value ->> 'media_type');
        IF FOUND THEN
            RETURN jsonb_build_object('refusal', 'no_vision', 'model', decided -> 'model');
        END IF;
    END IF;

    IF is_held THEN
        PERFORM FROM turns t WHERE chat_id = chat.id AND ended_at IS NULL AND t.question_id IS NULL
        HAVING count(*) >= (given -> 'max_held_turns')::integer;
        IF FOUND THEN
            RETURN '{"refusal": "held_turn_limit"}';
        END IF;
    ELSIF live_turn IS NOT NULL THEN
        RETURN jsonb_build_object('refusal', 'busy', 'turn_id', live_turn, 'chat_id', chat.id);
    END IF;

    -- All checks have passed.
    IF chat.id IS NULL THEN
        chat := create_chat_v1(
            owner_key, given ->> 'chat_key', given ->> 'title', coalesce(given ->> 'system', ''), NULL, given ? 'private'
        );
    END IF;
    IF parent_turn IS NOT NULL THEN
        UPDATE chats SET parent_id = parent.chat_id, parent_message_id = (
            SELECT max(m.id) FROM chat_messages m WHERE m.session_id = parent.session_id AND m.role = 'assistant'
        ) WHERE id = chat.id;
    END IF;
    chat.timezone := coalesce(given ->> 'timezone', chat.timezone);
    decided := decided || jsonb_strip_nulls(jsonb_build_object(
        'timezone', nullif(chat.timezone, 'UTC'), 'follows_handoffs', nullif(is_held AND NOT given ? 'switch_agent', false),
        'groups', (
            SELECT jsonb_agg(DISTINCT value) FROM jsonb_array_elements((caller -> 'groups') || (given -> 'token_groups'))
            WHERE coalesce(given -> 'only_groups' @> value, true)
        )
    ));

    IF is_held THEN
        -- Its question is not in the tree yet, so its attachments would count as unused.
        UPDATE attachments SET expires_at = expires_at + make_interval(secs => (given -> 'wait_seconds')::float8)
        WHERE id = ANY (attachment_ids);
    ELSE
        leaf := coalesce(below, chat.leaf_id);
        IF leaf <> chat.leaf_id THEN
            UPDATE chat_messages SET is_active = false, updated_at = now() WHERE parent_id = leaf AND is_active;
            PERFORM activate_path_v1(leaf, chat.leaf_id);
            chat.memory := (measure_path_v1(leaf)).measure;
        END IF;
        IF given ? 'history' THEN
            leaf := append_messages_v1(chat.id, leaf, given -> 'history');
        END IF;
        IF question IS NOT NULL THEN
            leaf := append_messages_v1(chat.id, leaf, jsonb_build_array(question));
        END IF;
        question_id := leaf;
        IF given ? 'rounds' THEN
            leaf := append_messages_v1(chat.id, leaf, (
                SELECT jsonb_agg(message || jsonb_build_object('agent', decided -> 'agent') ORDER BY place)
                FROM jsonb_array_elements(given -> 'rounds') WITH ORDINALITY AS rounds (message, place)
            ));
        END IF;
        UPDATE chats SET leaf_id = leaf, updated_at = now(), memory = chat.memory, timezone = chat.timezone,
            title = coalesce(title, given ->> 'title'),
            list_had_history = coalesce((given -> 'list_has_history')::boolean, list_had_history)
        WHERE id = chat.id;
    END IF;

    -- The turn is claimed at once for a worker that has room, so that only one commit precedes the model call.
    -- A long history is left for a worker to load itself, and does not pass through the gateway and Redis.
    IF NOT is_held AND NOT given ? 'rounds' AND coalesce((chat.memory -> 'used')::integer, 0) <= 32000 THEN
        SELECT * INTO worker FROM workers WHERE takes_turns_until > now() ORDER BY random() LIMIT 1;
    END IF;

    INSERT INTO turn_starts (user_id) SELECT owner_key WHERE parent_turn IS NULL;
    -- Given rounds count as the first attempt, so the worker goes on as it does after a wait. Held turns start in
    -- the order of `created_at`, and `now()` may be earlier than that of a turn that got the lock first.
    INSERT INTO turns (
        id, user_id, chat_id, parent_id, session_id, question_id, held_question, status, attempt, worker_id, spec,
        credentials, idempotency_key, request_hash, created_at
    ) VALUES (
        turn_id, owner_key, chat.id, parent_turn, session_id, question_id, CASE WHEN is_held THEN question END,
        CASE WHEN is_held THEN 'held' WHEN worker.id IS NULL THEN 'queued' ELSE 'running' END,
        (given ? 'rounds' OR worker.id IS NOT NULL)::integer, worker.id, spec || decided,
        given -> 'credentials', idempotency_key, request_hash, CASE WHEN is_held THEN clock_timestamp() ELSE now() END
    ) RETURNING * INTO turn;
    RETURN jsonb_build_object(
        'chat_uid', chat.uid, 'question_uid', question_uid, 'is_held', is_held, 'decided', decided,
        'assigned', CASE
            WHEN worker.id IS NOT NULL THEN jsonb_build_object(
                'worker_id', worker.id,
                'claim', start_attempt_v1(turn, '0', worker.terms, worker.preamble_tokens, true)
            )
        END
    );
END $$;
