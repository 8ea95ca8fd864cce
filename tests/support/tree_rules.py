"""The tree's rules, checked from outside on the rows."""

_RULES = {
    "two active children": """
        SELECT parent_id FROM chat_messages WHERE is_active AND parent_id > 0 GROUP BY 1 HAVING count(*) > 1
    """,
    "visible children, none of them active": """
        SELECT parent_id FROM chat_messages WHERE deleted_at IS NULL AND parent_id > 0
            AND parent_id NOT IN (SELECT question_id FROM turns WHERE ended_at IS NULL AND question_id > 0)
        GROUP BY 1 HAVING NOT bool_or(is_active)
    """,
    "a visible message below a hidden one": """
        SELECT m.id FROM chat_messages m JOIN chat_messages parent ON parent.id = m.parent_id
        WHERE m.deleted_at IS NULL AND parent.deleted_at IS NOT NULL
    """,
    "a leaf that the active path from the root does not end at": """
        WITH RECURSIVE path AS (
            SELECT id, chat_id FROM chat_messages WHERE parent_id IS NULL
            UNION ALL
            SELECT m.id, m.chat_id FROM path JOIN chat_messages m ON m.parent_id = path.id
            WHERE m.is_active AND m.deleted_at IS NULL
        )
        SELECT c.id FROM chats c LEFT JOIN path ON path.chat_id = c.id WHERE c.deleted_at IS NULL
        GROUP BY c.id HAVING max(path.id) IS DISTINCT FROM c.leaf_id
    """,
    "an ended turn that is not one chain from its question to one last answer": """
        SELECT t.id FROM turns t LEFT JOIN chat_messages m ON m.session_id = t.session_id
        LEFT JOIN chat_messages parent ON parent.id = m.parent_id
        WHERE t.ended_at IS NOT NULL AND t.question_id IS NOT NULL GROUP BY t.id
        HAVING count(*) FILTER (WHERE m.role = 'assistant' AND m.tool_calls IS NULL) <> 1
            OR max(m.id) <> t.answer_id OR min(m.parent_id) <> t.question_id
            OR count(DISTINCT m.parent_id) <> count(*)
            OR count(*) FILTER (WHERE parent.session_id <> t.session_id) <> 1
    """,
    "an ended turn whose calls and results do not pair up": """
        SELECT t.id FROM turns t JOIN chat_messages m ON m.session_id = t.session_id
        WHERE t.ended_at IS NOT NULL GROUP BY t.id
        HAVING coalesce(sum(jsonb_array_length(m.tool_calls)), 0) <> count(m.tool_call_id)
            OR count(DISTINCT m.tool_call_id) <> count(m.tool_call_id)
    """,
    "a result that differs from its messages": """
        SELECT t.id FROM turns t JOIN chat_messages m ON m.session_id = t.session_id AND m.role = 'assistant'
        WHERE t.ended_at IS NOT NULL GROUP BY t.id
        HAVING string_agg(m.content, '' ORDER BY m.id) <> t.result ->> 'answer'
            OR bool_or(m.status <> t.status)
    """,
}


async def broken_tree_rules(sql):
    return [f"{rule}: {rows[0][0]}" for rule, query in _RULES.items() if (rows := await sql.fetch(query))]
