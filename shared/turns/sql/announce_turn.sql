-- The trigger that emits a turn's events, whoever changes its row. `OLD` is null for a new turn.
-- A sub-agent's turn has none, since its parent stands for it.
CREATE FUNCTION announce_turn_v1() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    event_type text := CASE
        WHEN NEW.ended_at IS NOT NULL THEN 'turn.' || NEW.status
        WHEN NOT coalesce(OLD.waiting_for, '[]') @> NEW.waiting_for THEN 'turn.waiting'
        WHEN OLD.question_id IS NULL AND NEW.question_id IS NOT NULL THEN 'turn.started'
    END;
    chat_uid uuid;
BEGIN
    IF NEW.parent_id IS NOT NULL OR NOT is_event_wanted_v1(event_type, NEW.user_id) THEN
        RETURN NULL;
    END IF;
    SELECT uid INTO chat_uid FROM chats WHERE id = NEW.chat_id;
    IF event_type IS NOT NULL THEN
        PERFORM emit_event_v1(event_type, NEW.user_id, jsonb_build_object('chat_id', chat_uid, 'turn_id', NEW.id));
    END IF;
    -- A chat shows its held turns and its open calls, though they are not in its own row.
    PERFORM emit_event_v1('chat.changed', NEW.user_id, jsonb_build_object('chat_id', chat_uid));
    RETURN NULL;
END $$;
