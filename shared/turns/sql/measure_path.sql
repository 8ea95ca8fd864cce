-- Finds the newest `measure` of context use above `leaf`, and counts the `bytes` that the model remembers below it.
--
-- A worker stores such a `MemoryUse` with each answer. With `model`, only that model's answers count. The search
-- gives up after `max_bytes`, since an imported chat has no measure at all and must not be walked to its root.
CREATE FUNCTION measure_path_v1(
    leaf bigint, max_bytes bigint DEFAULT 65536, model text DEFAULT NULL, OUT measure jsonb, OUT bytes bigint
) LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    message record;
    is_child_rolled_back boolean := false;
BEGIN
    bytes := 0;
    WHILE leaf IS NOT NULL AND bytes < max_bytes LOOP
        SELECT parent_id, turn_id, role, model_id, rolled_back, octet_length(content) AS size INTO message
        FROM chat_messages WHERE id = leaf;
        IF NOT message.rolled_back AND (model IS NULL OR message.model_id = model) THEN
            SELECT nullif(result -> 'memory', 'null') INTO measure FROM turns
            WHERE id = message.turn_id AND answer_id = leaf;
            EXIT WHEN measure IS NOT NULL;
        END IF;
        -- A question is forgotten with the answer that is on the path.
        IF NOT (message.rolled_back OR (message.role = 'user' AND is_child_rolled_back)) THEN
            bytes := bytes + message.size + 16;
        END IF;
        is_child_rolled_back := message.rolled_back;
        leaf := message.parent_id;
    END LOOP;
END $$;
