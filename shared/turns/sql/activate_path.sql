-- Makes every message from the root down to `wanted` the active child of its parent.
--
-- `active` is the chat's present leaf. The caller holds the chat's lock, and moves the leaf.
CREATE FUNCTION activate_path_v1(wanted bigint, active bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    message record;
BEGIN
    -- A parent is older than its child, so stepping up from whichever is younger meets at the fork.
    WHILE wanted <> active LOOP
        SELECT parent_id, is_active INTO message FROM chat_messages WHERE id = greatest(wanted, active);
        IF active > wanted THEN
            active := message.parent_id;
            CONTINUE;
        END IF;
        IF NOT message.is_active THEN
            -- In two statements, since the index that allows one active child is checked row by row.
            UPDATE chat_messages SET is_active = false, updated_at = now()
            WHERE parent_id = message.parent_id AND is_active;
            UPDATE chat_messages SET is_active = true, updated_at = now() WHERE id = wanted;
        END IF;
        wanted := message.parent_id;
    END LOOP;
END $$;
