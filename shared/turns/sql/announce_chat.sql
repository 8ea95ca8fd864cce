-- The trigger that emits `chat.changed` when a chat's row is added, changed or deleted.
CREATE FUNCTION announce_chat_v1() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    owner_key text := coalesce(NEW.user_id, OLD.user_id);
BEGIN
    IF is_event_wanted_v1('chat.changed', owner_key) THEN
        PERFORM emit_event_v1('chat.changed', owner_key, jsonb_build_object('chat_id', coalesce(NEW.uid, OLD.uid)));
    END IF;
    RETURN NULL;
END $$;
