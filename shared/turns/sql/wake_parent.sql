-- Queues a turn that is delegating, if all its children have ended or one needs an approval. Returns the turn's id
-- if it did. The caller holds the lock of `lock_chat_v1`.
--
-- `withdraws_calls` says that a child has just ended while it waited. Its parent may be showing those calls to the
-- user, and is then queued to take them back.
CREATE FUNCTION wake_parent_v1(parent uuid, withdraws_calls boolean) RETURNS uuid
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE turns SET status = 'queued', status_since = now(), waiting_for = NULL
    WHERE id = parent AND abort_requested_at IS NULL AND CASE status
        WHEN 'waiting' THEN withdraws_calls
        WHEN 'delegating' THEN (
            SELECT coalesce(bool_or(child.status = 'waiting'), true) FROM turns child
            WHERE child.parent_id = parent AND child.ended_at IS NULL
        )
    END;
    RETURN CASE WHEN FOUND THEN parent END;
END $$;
