-- The trigger that emits `chat.changed` when a chat's row is added, changed or deleted.
CREATE FUNCTION announce_chat_v1() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    owner_key text := coalesce(NEW.user_id, OLD.user_id);
BEGIN
    -- A sub-agent's chat gets its parent just after it is inserted, so `NEW` may not have that yet.
    IF is_event_wanted_v1('chat.changed', owner_key) AND OLD.parent_id IS NULL
        AND NOT EXISTS (SELECT FROM chats WHERE id = NEW.id AND parent_id IS NOT NULL)
    THEN
        PERFORM emit_event_v1('chat.changed', owner_key, jsonb_build_object('chat_id', coalesce(NEW.uid, OLD.uid)));
    END IF;
    RETURN NULL;
END $$;
