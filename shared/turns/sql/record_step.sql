-- Commits one step of a running turn. `step` is a `Step` of agent_worker/turn/steps.py, and the result a
-- `StepResult`. A step may close a model call, add messages, and then either mark a tool call as started or
-- open the next model call.
--
-- This is the fence: an attempt that no longer has the turn stores nothing but the cost of its call.
-- A step may be repeated, as when the reply to its commit was lost.
CREATE FUNCTION record_step_v1(chat bigint, turn_id uuid, attempt_number integer, step jsonb, limit_rules jsonb)
RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    locked record;
    leaf bigint;
    payer text;
    is_aborted boolean;
    is_closed boolean := false;
    refusal jsonb;
    opening jsonb := step -> 'opening';
BEGIN
    -- The chat before the turn, as everywhere, or two writers could deadlock.
    locked := lock_chat_v1(chat);
    SELECT user_id, abort_requested_at IS NOT NULL INTO payer, is_aborted FROM turns
    WHERE id = turn_id AND attempt = attempt_number AND status = 'running' FOR NO KEY UPDATE;

    IF payer IS NOT NULL AND step ? 'messages' AND NOT EXISTS (
        SELECT FROM chat_messages WHERE uid = (step -> 'messages' -> 0 ->> 'uid')::uuid
    ) THEN
        leaf := append_messages_v1(chat, locked.leaf, step -> 'messages');
        UPDATE chats SET leaf_id = leaf WHERE id = chat;
    END IF;
    IF payer IS NOT NULL AND step ? 'recipes' THEN
        PERFORM store_recipes_v1(chat, turn_id, step -> 'recipes');
    END IF;
    IF step ? 'closing' THEN
        is_closed := close_call_v1(step -> 'closing');
    END IF;

    IF NOT is_aborted AND step ? 'starting_call' THEN
        INSERT INTO call_states (turn_id, call_id, started) VALUES (turn_id, step ->> 'starting_call', true)
        ON CONFLICT ON CONSTRAINT call_states_pkey DO UPDATE SET started = true;
    END IF;
    IF NOT is_aborted AND opening IS NOT NULL THEN
        refusal := refuse_call_v1(payer, opening ->> 'model', limit_rules);
        IF refusal IS NULL THEN
            INSERT INTO ledger (
                id, user_id, turn_id, chat_uid, round, purpose, model, agent, status, estimated, prompt_tokens, cost,
                agent_version, agent_source, own_model
            ) VALUES (
                (opening ->> 'id')::uuid, payer, turn_id, locked.billed_uid, (opening -> 'round')::integer,
                opening ->> 'purpose', opening ->> 'model', opening ->> 'agent', 'started', true,
                (opening -> 'prompt_tokens')::integer, (opening ->> 'cost')::float8,
                (opening ->> 'agent_version')::integer, opening ->> 'agent_source', (opening -> 'own_model')::boolean
            ) ON CONFLICT DO NOTHING;
        ELSE
            PERFORM announce_budgets_v1(payer, limit_rules);
        END IF;
    END IF;
    IF step ? 'withdrawing' THEN
        DELETE FROM ledger WHERE id = (step ->> 'withdrawing')::uuid AND status = 'started';
    END IF;

    RETURN jsonb_build_object(
        'is_fenced', payer IS NULL, 'abort_requested', is_aborted IS TRUE, 'is_closed', is_closed,
        'refusal', refusal, 'stored_at', now()
    );
END $$;
