"""A lead agent with two delegates, and a model that plays each turn by its question."""

from anabranch.testing.steps import Call

AGENTS = {
    "lead": {"delegates": ["researcher", "clerk"]},
    "researcher": {"prompt": "You research.", "tools": ["*_note", "search_notes"], "delegates": ["clerk"]},
    "clerk": {},
    "careful": {"delegates": ["researcher"], "ask_before": ["ask_researcher"]},
}
REFUND = Call("refund", {"order": 7})


def ask(task, agent="researcher", id=None):
    return Call(f"ask_{agent}", {"task": task}, id)


def question_of(body):
    return next(each["content"] for each in reversed(body["messages"]) if each["role"] == "user")


def play(model, **rounds_by_question):
    """Gives each question the reply for its round. After the last, the model repeats the tools' results."""

    def respond(body):
        question, messages = question_of(body), body["messages"]
        rounds, place = rounds_by_question.get(question, []), sum("tool_calls" in each for each in messages)
        if place < len(rounds):
            return rounds[place]() if callable(rounds[place]) else rounds[place]
        results = [each["content"] for each in messages if each["role"] == "tool"]
        return " | ".join(results) or f"Did {question}."

    model.respond = respond


def requests_for(model, question):
    return [each for each in model.requests if question_of(each.body) == question]


async def children_of(stack, turn_id):
    query = "SELECT id::text, status FROM turns WHERE parent_id = $1 ORDER BY created_at"
    return dict(await stack.sql.fetch(query, turn_id))


async def is_stored_as(stack, turn_id, status):
    return await stack.sql.fetchval("SELECT status FROM turns WHERE id = $1", turn_id) == status
