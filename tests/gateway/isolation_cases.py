"""How each route and each tool is tried on somebody else's things. One that is missing here fails its test.

A name in braces, here or in a route's path, stands for the thing of that name that `furnish` made, in
tests/support/belongings.py.
"""

from tests.support.belongings import SECRET, SHARED

NO_BODY = [None]

# The JSON bodies to send to each route.
ROUTES = {
    "GET /v1/me": NO_BODY,
    "GET /v1/models": NO_BODY,
    "PUT /v1/models/{name}": [
        {"base_url": "{model_url}"},
        {"base_url": "{model_url}", "api_key": "mine-now"},
    ],
    "DELETE /v1/models/{name}": NO_BODY,
    "GET /v1/agents": NO_BODY,
    "PUT /v1/agents/{name}": [{"prompt": "mine now"}, {"base": "{name}"}],
    "DELETE /v1/agents/{name}": NO_BODY,
    "GET /v1/agents/{name}/versions": NO_BODY,
    "POST /v1/agents/{name}/publish": [{"version": 1}],
    "GET /v1/usage": NO_BODY,
    "GET /v1/feedback": NO_BODY,
    "GET /v1/audit": NO_BODY,
    "GET /v1/users": NO_BODY,
    "PATCH /v1/users/{user_id}": [{"disabled": True}, {"groups": ["hr"]}],
    "DELETE /v1/users/{user_id}": NO_BODY,
    "POST /v1/keys": [{"user": "{user_id}", "admin": True}],
    "GET /v1/keys": NO_BODY,
    "DELETE /v1/keys/{key_id}": NO_BODY,
    "GET /v1/orgs": NO_BODY,
    "GET /v1/orgs/{org}": NO_BODY,
    "PUT /v1/orgs/{org}": [{"support_access": True}],
    "DELETE /v1/orgs/{org}": NO_BODY,
    "GET /v1/users/{user_id}/limits": NO_BODY,
    "PUT /v1/users/{user_id}/limits": [{"tokens_per_day": 0}],
    "GET /v1/orgs/{org}/limits": NO_BODY,
    "PUT /v1/orgs/{org}/limits": [{"tokens_per_day": 0}],
    "GET /v1/events": NO_BODY,
    "GET /v1/webhook-deliveries": NO_BODY,
    "POST /v1/webhook-deliveries/{delivery_id}/retry": NO_BODY,
    # Turns
    "GET /v1/turns": NO_BODY,
    "POST /v1/turns": [
        {"message": "hi", "chat_id": "{chat_id}"},
        {"message": "hi", "attachments": ["{attachment_id}"]},
    ],
    "GET /v1/turns/{turn_id}": NO_BODY,
    "GET /v1/turns/{turn_id}/events": NO_BODY,
    "POST /v1/turns/{turn_id}/abort": [{}],
    "POST /v1/turns/{turn_id}/resume": [{"calls": [{"id": "call", "approve": True}]}],
    "POST /v1/turns/{turn_id}/undo": NO_BODY,
    "GET /v1/turns/{turn_id}/requests": NO_BODY,
    "POST /v1/replays": [{"agent": "default", "turns": ["{turn_id}"]}],
    "POST /v1/attachments": [{}],
    "GET /v1/attachments/{attachment_id}": NO_BODY,
    # Chats
    "POST /v1/chats": [{}],
    "GET /v1/chats": NO_BODY,
    "GET /v1/chats/{chat_id}": NO_BODY,
    "PATCH /v1/chats/{chat_id}": [{"title": "mine now"}],
    "DELETE /v1/chats/{chat_id}": NO_BODY,
    "POST /v1/chats/{chat_id}/restore": NO_BODY,
    "GET /v1/chats/{chat_id}/messages": NO_BODY,
    "GET /v1/chats/{chat_id}/tree": NO_BODY,
    "GET /v1/chats/{chat_id}/deleted-messages": NO_BODY,
    "GET /v1/chats/{chat_id}/held-turns": NO_BODY,
    "GET /v1/chats/{chat_id}/memory": NO_BODY,
    "POST /v1/chats/{chat_id}/shares": [{"audience": "anyone"}],
    "GET /v1/shares": NO_BODY,
    "DELETE /v1/shares/{share_id}": NO_BODY,
    "GET /v1/shared/{token}": NO_BODY,
    # Schedules
    "POST /v1/schedules": [{"message": "hi", "cron": "0 9 1 1 *", "timezone": "UTC", "chat_id": "{chat_id}"}],
    "GET /v1/schedules": NO_BODY,
    "GET /v1/schedules/{schedule_id}": NO_BODY,
    "PATCH /v1/schedules/{schedule_id}": [{"paused": True}],
    "DELETE /v1/schedules/{schedule_id}": NO_BODY,
    "GET /v1/schedules/{schedule_id}/runs": NO_BODY,
    # Messages
    "PUT /v1/messages/{message_id}/feedback": [{"rating": "down"}],
    "DELETE /v1/messages/{message_id}/feedback": NO_BODY,
    "DELETE /v1/messages/{message_id}": NO_BODY,
    "GET /v1/messages/{message_id}/versions": NO_BODY,
    "POST /v1/messages/{message_id}/activate": NO_BODY,
    "POST /v1/messages/{message_id}/restore": NO_BODY,
    "POST /v1/messages/{message_id}/edit": [{"message": "hi"}],
    "POST /v1/messages/{message_id}/regenerate": [{"if_busy": "interrupt"}],
    # Memories
    "GET /v1/memories": NO_BODY,
    "POST /v1/memories": [{"text": "mine"}, {"text": "mine", "message_id": "{message_id}"}],
    "DELETE /v1/memories/{memory_id}": NO_BODY,
    # Notes
    "GET /v1/notes": NO_BODY,
    "GET /v1/notes/{path}": NO_BODY,
    "PUT /v1/notes/{path}": [{}],
    "DELETE /v1/notes/{path}": NO_BODY,
    "GET /v1/note-tags": NO_BODY,
    "GET /v1/note-revisions": NO_BODY,
    "GET /v1/note-revisions/{revision_id}": NO_BODY,
    "GET /v1/note-revisions/{revision_id}/file": NO_BODY,
    "POST /v1/note-revisions/{revision_id}/restore": NO_BODY,
    "GET /v1/search": NO_BODY,
    "GET /v1/index": NO_BODY,
    "POST /v1/index/rebuild": NO_BODY,
    # Export and import
    "POST /v1/exports": NO_BODY,
    "POST /v1/imports": [[]],
    "GET /v1/jobs": NO_BODY,
    "GET /v1/jobs/{job_id}": NO_BODY,
    "DELETE /v1/jobs/{job_id}": NO_BODY,
    "GET /v1/jobs/{job_id}/file": NO_BODY,
    # Other protocols
    "POST /api/chat": [
        {"message": "hi", "sessionId": "{chat}"},
        {
            "messages": [{"id": "{message_id}", "role": "user", "content": "hi"}],
            "stream": True,
            "sessionId": "{chat_id}",
        },
    ],
    "POST /api/ag-ui": [
        {
            "threadId": "{chat}",
            "runId": "r",
            "messages": [{"id": "{message_id}", "role": "user", "content": "hi"}],
        },
        {
            "threadId": "{chat}",
            "runId": "r",
            "messages": [],
            "resume": [{"interruptId": "a", "status": "cancelled"}],
        },
    ],
    "POST /v1/chat/completions": [
        {
            "messages": [
                {"role": "user", "content": [{"type": "file", "file": {"file_id": "{attachment_id}"}}]}
            ]
        },
    ],
    "POST /v1/responses": [
        {"input": "hi", "previous_response_id": "{response_id}"},
        {"input": "hi", "previous_response_id": "{response_id}", "store": False},
        {"input": [{"type": "item_reference", "id": "{item_id}"}, {"role": "user", "content": "hi"}]},
    ],
    "POST /v1/responses/compact": [
        {"model": "default", "previous_response_id": "{response_id}"},
        {"model": "default", "input": [{"type": "item_reference", "id": "{item_id}"}]},
    ],
    "GET /v1/responses/{response_id}": NO_BODY,
    "POST /v1/responses/{response_id}/cancel": NO_BODY,
    "GET /api/ai-sdk/{chat}/stream": NO_BODY,
    "GET /api/ai-sdk/{chat}/messages": NO_BODY,
    "POST /api/ai-sdk": [
        {
            "id": "{chat}",
            "trigger": "submit-message",
            "messages": [{"id": "{message_id}", "role": "user", "parts": [{"type": "text", "text": "hi"}]}],
        },
    ],
}

# The routes by which an admin does reach the things of their own organisation's members.
FOR_ADMINS = {
    "DELETE /v1/keys/{key_id}",
    "DELETE /v1/shares/{share_id}",
    "GET /v1/turns/{turn_id}/requests",
    "POST /v1/replays",
    "POST /v1/webhook-deliveries/{delivery_id}/retry",
}
# The reads that not even an organisation's admin may make.
FOR_THE_OPERATOR = {"GET /v1/orgs", "GET /v1/webhook-deliveries"}

# A route that has such a query parameter is always sent it.
ALWAYS = {"path": "{path}", "q": SECRET, "name": "a.txt"}
# As is each of these routes, its own.
REQUIRED = {"GET /v1/turns": {"status": "waiting"}}
# And each set of these that it has, one set at a time.
IN_TURN = [
    {"deleted": True},
    {"purge": True},
    {"stream": True},
    {"all": True},
    {"all": True, "group_by": "user"},
    {"all": True, "chat_id": "{chat_id}"},
    {"org": "{org}"},
    {"user": "{user_id}"},
    {"group_by": "agent_version"},
    {"chat_id": "{chat_id}"},
    {"key": "{chat}"},
    # In capitals, so that a route which only repeats it is not taken for a leak.
    {"tag": SECRET.upper()},
    {"q": SHARED},
    {"in": "chats"},
    {"path": f"@org/{SHARED}.md"},
]

_PATHS = ("{path}", f"@org/{SHARED}.md")
# The arguments to call each tool with.
TOOLS = {
    "search_notes": [{"query": SECRET}, {"query": SHARED}],
    "list_notes": [{}, {"tag": SECRET}],
    "read_note": [{"path": path} for path in _PATHS],
    "write_note": [{"path": path, "content": "mine now"} for path in _PATHS],
    "edit_note": [{"path": path, "old": "", "new": "mine now"} for path in _PATHS],
    "delete_note": [{"path": path} for path in _PATHS],
    "remember": [{"fact": "mine"}],
    "forget": [{"id": "{memory_id}"}],
    "search_chats": [{"query": SECRET}],
    # These two touch nothing that is stored.
    "web_search": [],
    "current_time": [],
}
