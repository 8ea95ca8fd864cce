"""What must be true of turns and their sub-agents once the faults are over."""

from collections import Counter

_CHILDREN = """
    SELECT t.id::text, question.content AS question FROM turns t
    JOIN chat_messages question ON question.id = t.question_id WHERE t.parent_id IS NOT NULL
"""
# Each call to a sub-agent, with its result and with the child that it got, if any.
_CALLS = """
    SELECT asking.turn_id AS parent_id, child.id AS child_id, child.status,
        child.result ->> 'answer' AS answer, results.count AS results, results.content, results.is_error
    FROM chat_messages asking CROSS JOIN jsonb_each_text(asking.metadata -> 'child_turns') call
    LEFT JOIN turns child ON child.id = call.value::uuid
    CROSS JOIN LATERAL (
        SELECT count(*), min(content) AS content, bool_or((metadata -> 'is_error')::boolean) AS is_error
        FROM chat_messages WHERE session_id = asking.session_id AND tool_call_id = call.key
    ) results
"""
_MUST_BE_EMPTY = {
    # A row's `ended_at` is the start of its transaction, so the order of the last messages decides.
    "a child outlived its parent": """
        SELECT child.id FROM turns child JOIN turns parent ON parent.id = child.parent_id
        WHERE child.answer_id IS NULL OR child.answer_id > parent.answer_id
    """,
    "a parent did not end exactly once": """
        SELECT id FROM turns parent WHERE id IN (SELECT parent_id FROM turns) AND 1 <> (
            SELECT count(*) FROM chat_messages
            WHERE session_id = parent.session_id AND role = 'assistant' AND tool_calls IS NULL
        )
    """,
    "a sub-agent has delegated": """
        SELECT id FROM turns WHERE parent_id IS NOT NULL AND id IN (SELECT parent_id FROM turns)
    """,
    "a parent's usage is not its family's in the ledger": """
        SELECT id FROM turns parent WHERE id IN (SELECT parent_id FROM turns)
        AND (result -> 'usage' -> 'total_tokens')::bigint <> (
            SELECT sum(prompt_tokens + completion_tokens) FROM ledger
            WHERE turn_id IN (SELECT id FROM turns WHERE parent.id IN (id, parent_id))
        )
    """,
}


async def child_turns(sql):
    return await sql.fetch(_CHILDREN)


async def find_family_violations(sql):
    """Gives the violations, and how many cases of each kind were checked."""
    found, checked = [], Counter()
    for rule, query in _MUST_BE_EMPTY.items():
        found += [f"{rule}: {row[0]}" for row in await sql.fetch(query)]
    for call in await sql.fetch(_CALLS):
        checked["sub-agents"] += call["child_id"] is not None
        checked["sub-agents aborted"] += call["status"] == "aborted"
        if call["results"] != 1:
            found.append(f"a call of {call['parent_id']} to a sub-agent has {call['results']} results")
        elif not call["is_error"] and (call["status"], call["answer"]) != ("done", call["content"]):
            found.append(f"{call['parent_id']} was not given the answer of {call['child_id']}")
    if (children := len(await child_turns(sql))) != checked["sub-agents"]:
        found.append(f"{checked['sub-agents']} calls made {children} children")
    return found, checked
