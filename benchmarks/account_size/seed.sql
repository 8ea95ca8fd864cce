-- Fills an empty database with the organisation acme. Every count is a multiple of the setting `bench.scale`,
-- as far as the product's default limits allow. Its admin, ada, has the most; each other member has a little.
DO $$
DECLARE
    scale int := current_setting('bench.scale');
    acme text := 'acme' || chr(31);
    ada text := acme || 'ada';
    words text := 'The river leaves its bed here, runs beside it for some miles, and joins it again. ';
BEGIN
    -- Triggers and foreign keys would check each row by itself, which takes longer than the benchmark.
    SET LOCAL session_replication_role = replica;

    INSERT INTO orgs (owner, support_access) VALUES (acme, true);
    INSERT INTO orgs (owner) SELECT 'org' || n || chr(31) FROM generate_series(1, 10 * scale) n;
    CREATE TEMP TABLE members AS SELECT acme || 'member' || n AS id FROM generate_series(1, 10 * scale) n;
    INSERT INTO users (user_id, last_seen_at) SELECT id, now() FROM members UNION ALL SELECT ada, now();

    -- Chats of alternating questions and answers. Each answer has its turn, its ledger row and a rating.
    CREATE TEMP TABLE plan AS
    SELECT *, row_number() OVER (ORDER BY key, owner) AS id, gen_random_uuid() AS uid,
        sum(size + 1) OVER (ORDER BY key, owner) - size AS root
    FROM (
        SELECT ada AS owner, 'short' || n AS key, 6 AS size FROM generate_series(1, 10 * scale) n
        UNION ALL SELECT ada, key, 50 * scale FROM unnest(ARRAY['long', 'spare']) key
        UNION ALL SELECT id, 'only', 2 FROM members
    ) wanted;
    INSERT INTO chats (id, uid, user_id, key, title, leaf_id, updated_at)
    SELECT id, uid, owner, key, 'Rivers', root + size, now() - id * interval '1 minute' FROM plan;
    INSERT INTO chat_messages (id, chat_id, parent_id, uid, session_id, turn_id, role, content, model_id)
    SELECT root + n, id, nullif(root + n - 1, root - 1), gen_random_uuid(), gen_random_uuid(),
        CASE WHEN n > 0 AND n % 2 = 0 THEN gen_random_uuid() END,
        CASE WHEN n = 0 THEN 'system' WHEN n % 2 = 1 THEN 'user' ELSE 'assistant' END,
        CASE WHEN n = 0 THEN '' ELSE words || n END,
        CASE WHEN n > 0 AND n % 2 = 0 THEN 'paced' END
    FROM plan, generate_series(0, size) n;
    PERFORM setval('chats_id_seq', max(id)), setval('chat_messages_id_seq', max(root + size)::bigint) FROM plan;
    INSERT INTO turns (id, user_id, chat_id, question_id, answer_id, session_id, spec, status, created_at, ended_at)
    SELECT turn_id, owner, chat_id, parent_id, m.id, session_id,
        '{"agent": "default", "model": "paced"}', 'done', at, at
    FROM chat_messages m JOIN plan ON plan.id = chat_id,
        LATERAL (SELECT now() - interval '2 days' - m.id * interval '1 minute' AS at) times
    WHERE turn_id IS NOT NULL;
    INSERT INTO feedback (message_id, rating, rated_at) SELECT answer_id, 'up', ended_at FROM turns;
    INSERT INTO ledger (id, user_id, chat_uid, turn_id, round, agent, purpose, model, status, prompt_tokens, cost,
        estimated, created_at)
    SELECT t.id, user_id, uid, t.id, 1, 'default', 'answer', 'paced', 'done', 10, 0.001, false, created_at
    FROM turns t JOIN plan ON plan.id = chat_id
    -- The calls of chats that were erased, over 90 days.
    UNION ALL
    SELECT gen_random_uuid(), ada, md5((n / 5)::text)::uuid, gen_random_uuid(), 1, 'default', 'answer', 'paced',
        'done', 10, 0.001, false, now() - (2 + n % 90) * interval '1 day'
    FROM generate_series(1, 500 * scale) n;

    INSERT INTO shares (id, token, user_id, chat_id, audience, title, message_ids, created_at)
    SELECT gen_random_uuid(), md5(id::text), owner, id, 'org', 'Rivers', ARRAY[root + 1, root + 2],
        now() - id * interval '1 minute'
    -- One user may have 1,000.
    FROM plan WHERE key = 'only' OR key LIKE 'short%' AND key NOT LIKE '%00';

    -- Notes of two revisions, and a diary of many. The indexer takes them up when it starts.
    INSERT INTO note_owners (owner) VALUES (ada);
    INSERT INTO notes (owner, path, revision)
    SELECT ada, 'rivers/' || n || '.md', 2 FROM generate_series(1, 10 * scale) n
    UNION ALL SELECT ada, 'diary.md', 10 * scale;
    INSERT INTO note_revisions (id, note_id, revision, author, sha256, size, stored_bytes, text, given_tags, tags,
        tag_keys)
    SELECT gen_random_uuid(), id, n, 'user', encode(sha256(text::bytea), 'hex'), length(text), length(text), text,
        tags, tags, tags
    FROM notes, generate_series(1, revision) n,
        LATERAL (SELECT repeat(words, 5) || path || n AS text, ARRAY['tag' || id % 10] AS tags) content;
    UPDATE note_owners SET stored_bytes = (SELECT sum(stored_bytes) FROM note_revisions);
    INSERT INTO note_tasks (kind, subject_id, note_id, owner) SELECT 'chunk', id, id, owner FROM notes;

    INSERT INTO attachments (id, user_id, name, media_type, size, file, for_model, for_model_type, tokens,
        stored_bytes, expires_at)
    SELECT gen_random_uuid(), ada, n || '.txt', 'text/plain', length(words), words::bytea, words::bytea,
        'text/plain', 20, 0, now() + interval '1 day'
    FROM generate_series(1, scale) n;
    INSERT INTO memories (id, user_id, text)
    SELECT gen_random_uuid(), ada, 'Has seen river ' || n FROM generate_series(1, least(scale, 80)) n
    UNION ALL SELECT gen_random_uuid(), id, 'Likes rivers' FROM members;

    INSERT INTO api_keys (id, hash, user_id, admin, created_at)
    SELECT 'ana_' || left(md5(id), 10), sha256(convert_to(id, 'UTF8')), id, false, clock_timestamp() FROM members;
    INSERT INTO schedules (id, user_id, message, cron, timezone, next_at, created_at)
    SELECT gen_random_uuid(), id, 'Any floods?', '0 9 1 1 *', 'UTC', now() + interval '30 days', clock_timestamp()
    FROM (SELECT id FROM members UNION ALL SELECT ada FROM generate_series(1, least(scale, 30))) owners;
    INSERT INTO schedule_runs (schedule_id, due_at, outcome)
    SELECT id, now() - n * interval '1 day', 'skipped' FROM schedules, generate_series(1, least(scale, 100)) n
    WHERE user_id = ada;

    INSERT INTO agent_versions (owner, name, version, definition, author)
    SELECT acme, name, n, jsonb_build_object('base', 'default', 'prompt', words || n), 'ada'
    FROM (
        SELECT 'support' AS name, 10 * scale AS versions
        UNION ALL SELECT 'agent' || n, 10 FROM generate_series(1, least(scale, 90)) n
    ) agents, generate_series(1, versions) n;
    INSERT INTO org_agents (owner, name, published_id) SELECT owner, name, max(id) FROM agent_versions GROUP BY 1, 2;
    INSERT INTO catalogue_revisions VALUES (acme, gen_random_uuid());

    INSERT INTO audit_log (at, actor, action, target, org)
    SELECT now() - (500 * scale - n) * interval '1 minute', ada, 'share.create', gen_random_uuid(), 'acme'
    FROM generate_series(1, 500 * scale) n;
    INSERT INTO webhook_deliveries (id, webhook, type, user_id, ids, status, attempts, created_at)
    SELECT gen_random_uuid(), 'app', 'turn.done', ada, '{}', CASE WHEN n <= 10 THEN 'failed' ELSE 'delivered' END, 1,
        now() - (500 * scale - n) * interval '1 second'
    FROM generate_series(1, 500 * scale) n;
END $$;
