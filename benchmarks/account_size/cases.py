"""A case for each route and each command, in the order in which they run. The last ones erase the account.

Lists are asked for 10 items, so that both accounts give a full page. Chats and messages are the long chat's.
"""

from benchmarks.account_size import steps
from benchmarks.account_size.account import Account
from benchmarks.account_size.case import Case, Command, Route
from benchmarks.account_size.steps import request

_SERVES = "It serves until it is stopped, and its start reads no account."
NOT_TIMED = {
    "dev": _SERVES,
    "gateway": _SERVES,
    "worker": _SERVES,
    "indexer": _SERVES,
    "check": "It tries the settings, the models and the tool servers, and reads no account.",
}

_ANSWER, _QUESTION = {"message_id": "{answer_id}"}, {"message_id": "{question_id}"}
_ACME, _MEMBER, _SUPPORT = {"org": "acme"}, {"user_id": "member1"}, {"name": "support"}
_DIARY, _DRAFT, _LONG = {"path": "diary.md"}, {"path": "draft.md"}, {"chat": "long"}
_HELLO = {"id": "{new}", "role": "user", "content": "Hello."}
_SAID = "They talked"
_PATH, _SUM, _ALL = "read the chat's path", "sum all that was asked for", "handle all the user's data"

_THOUSAND = {"must": "give 1,000 messages", "at_most": 20}
_CONTEXT = "send the model what its window holds"

_delete_chat = request("DELETE", "/v1/chats/{chat_id}")
_restore_chat = request("POST", "/v1/chats/{chat_id}/restore")
_delete_message = request("DELETE", "/v1/messages/{question_id}")
_restore_message = request("POST", "/v1/messages/{question_id}/restore")
_finish_turn = request("GET", "/v1/turns/{turn_id}?wait=60")
_abort_turn = request("POST", "/v1/turns/{turn_id}/abort")

_CHATS = [
    Route("GET /v1/chats?limit=10"),
    Route("GET /v1/chats?limit=10&deleted=true"),
    Route("GET /v1/chats?limit=10&key=short9", expect="short9"),
    Route("GET /v1/chats?limit=10&q=nowhere", must="search all the user's messages"),
    Route("POST /v1/chats", {}),
    Route("GET /v1/chats/{chat_id}"),
    Route("PATCH /v1/chats/{chat_id}", {"title": "{new}"}),
    Route("DELETE /v1/chats/{chat_id}", after=_restore_chat),
    Route("POST /v1/chats/{chat_id}/restore", before=_delete_chat),
    Route("GET /v1/chats/{chat_id}/messages?limit=10"),
    Route("GET /v1/chats/{chat_id}/tree?limit=10"),
    Route("GET /v1/chats/{chat_id}/tree", **_THOUSAND),
    Route("GET /v1/chats/{chat_id}/deleted-messages?limit=10"),
    Route("GET /v1/chats/{chat_id}/held-turns"),
    Route("GET /v1/chats/{chat_id}/memory", must=_PATH),
    Route("GET /api/ai-sdk/{chat}/messages?limit=10", at=_LONG, expect="river"),
    Route("GET /api/ai-sdk/{chat}/messages", at=_LONG, expect="river", **_THOUSAND),
    Route("GET /api/ai-sdk/{chat}/stream", at=_LONG),
    Route("GET /v1/messages/{message_id}/versions", at=_ANSWER),
    Route("POST /v1/messages/{message_id}/activate", at=_ANSWER),
    Route("PUT /v1/messages/{message_id}/feedback", {"rating": "down"}, at=_ANSWER),
    Route("DELETE /v1/messages/{message_id}/feedback", at=_ANSWER),
    Route("DELETE /v1/messages/{message_id}", at=_QUESTION, after=_restore_message),
    Route("POST /v1/messages/{message_id}/restore", at=_QUESTION, before=_delete_message),
    Route("GET /v1/shares?limit=10"),
    Route("GET /v1/shares?limit=10&all=true"),
    Route("DELETE /v1/shares/{share_id}", before=steps.new_share),
    Route("POST /v1/chats/{chat_id}/shares", {}, must=_PATH, after=steps.no_new_shares),
    Route(
        "GET /v1/shared/{token}",
        before=steps.new_share,
        after=steps.no_new_shares,
        **_THOUSAND,
    ),
    Route("POST /v1/attachments?name=a.txt", content="{new}"),
    Route("GET /v1/attachments/{attachment_id}"),
]

_TURNS = [
    Route("POST /v1/turns", {"message": "Hello."}, expect="turn_done"),
    Route(
        "POST /v1/messages/{message_id}/edit",
        {"message": "Hi."},
        at=_QUESTION,
        expect="turn_done",
        must=_CONTEXT,
    ),
    Route("POST /v1/messages/{message_id}/regenerate", {}, at=_ANSWER, expect="turn_done", must=_CONTEXT),
    Route("GET /v1/turns?status=waiting", before=steps.waiting_turn, after=_abort_turn),
    Route("GET /v1/turns/{turn_id}", before=steps.ended_turn),
    Route("GET /v1/turns/{turn_id}/events", before=steps.ended_turn, expect="turn_done"),
    Route(
        "GET /v1/turns/{turn_id}/requests", before=steps.ended_turn, must="give all that the model was sent"
    ),
    Route("POST /v1/turns/{turn_id}/undo", before=steps.ended_turn),
    Route("POST /v1/turns/{turn_id}/abort", before=steps.live_turn, expect="aborted"),
    Route(
        "POST /v1/turns/{turn_id}/resume",
        {"calls": [{"id": "{call_id}", "approve": True}]},
        before=steps.waiting_turn,
        after=_finish_turn,
    ),
    Route("POST /api/chat", {"message": "Hello.", "sessionId": "{new}"}, expect=_SAID),
    Route(
        "POST /api/ag-ui", {"threadId": "{new}", "runId": "r", "messages": [_HELLO]}, expect="RUN_FINISHED"
    ),
    Route(
        "POST /api/ai-sdk",
        {
            "id": "{new}",
            "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi."}]}],
        },
        expect=_SAID,
    ),
    Route("POST /v1/chat/completions", {"messages": [{"role": "user", "content": "{new}"}]}, expect=_SAID),
    Route("POST /v1/responses", {"input": "{new}"}, expect=_SAID),
    Route("POST /v1/responses/compact", {"model": "default", "input": "{new}"}),
    Route("GET /v1/responses/{response_id}", before=steps.stored_response),
    Route("POST /v1/responses/{response_id}/cancel", before=steps.live_response, expect="cancelled"),
    Route("GET /v1/events", is_endless=True),
]

_NOTES = [
    Route("GET /v1/notes?limit=10"),
    Route("GET /v1/notes?limit=10&deleted=true"),
    Route("GET /v1/notes?limit=10&status=failed", must="search all the user's notes"),
    Route("GET /v1/notes?limit=10&tag=none", must="search all the user's notes"),
    Route("GET /v1/notes?limit=10&q=nowhere", must="search all the user's notes"),
    Route("GET /v1/notes/{path}", at=_DIARY),
    Route("GET /v1/note-tags", must="count all the user's notes"),
    Route("GET /v1/note-revisions?limit=10&path=diary.md"),
    Route("GET /v1/note-revisions/{revision_id}"),
    Route("GET /v1/note-revisions/{revision_id}/file"),
    Route("GET /v1/search?q=river", expect="miles"),
    Route("GET /v1/index", must="count all the user's notes"),
    Route("PUT /v1/notes/{path}", at=_DIARY, content="{new}", after=Account.wait_for_indexer),
    Route("POST /v1/note-revisions/{revision_id}/restore", after=Account.wait_for_indexer),
    Route("DELETE /v1/notes/{path}", at=_DRAFT, before=steps.new_note),
    Route("DELETE /v1/notes/{path}?purge=true", at=_DRAFT, before=steps.new_note),
    Route("GET /v1/memories?limit=10"),
    Route("POST /v1/memories", {"text": "{new}"}),
    Route(
        "DELETE /v1/memories/{memory_id}",
        before=request("POST", "/v1/memories", {"text": "a"}, memory_id="id"),
    ),
]

_SCHEDULES = [
    Route("GET /v1/schedules?limit=10"),
    Route("POST /v1/schedules", steps.SCHEDULE),
    Route("GET /v1/schedules/{schedule_id}"),
    Route("PATCH /v1/schedules/{schedule_id}", {"message": "{new}"}),
    Route("GET /v1/schedules/{schedule_id}/runs?limit=10"),
    Route(
        "DELETE /v1/schedules/{schedule_id}",
        at={"schedule_id": "{new_schedule_id}"},
        before=steps.new_schedule,
    ),
]

_ADMINISTRATION = [
    Route("GET /healthz"),
    Route("GET /readyz"),
    Route("GET /v1/me"),
    Route("GET /v1/models"),
    Route("PUT /v1/models/{name}", steps.OWN_MODEL, at={"name": "own"}),
    Route("DELETE /v1/models/{name}", at={"name": "own"}, before=steps.new_model),
    Route("GET /v1/agents", must="give every agent"),
    Route("PUT /v1/agents/{name}", {"prompt": "{new}"}, at=_SUPPORT),
    Route("GET /v1/agents/{name}/versions?limit=10", at=_SUPPORT),
    Route("POST /v1/agents/{name}/publish", {"version": 1}, at=_SUPPORT, before=steps.new_agent_version),
    Route("DELETE /v1/agents/{name}", at=_SUPPORT, after=steps.new_agent_version),
    Route("GET /v1/usage", must=_SUM),
    Route("GET /v1/usage?all=true&group_by=user&limit=10", must=_SUM),
    Route("GET /v1/feedback?limit=10"),
    Route("GET /v1/feedback?limit=10&share=true"),
    Route("GET /v1/feedback?group_by=model", must=_SUM),
    Route("GET /v1/audit?limit=10"),
    Route("GET /v1/audit?limit=10&action=user.erase"),
    Route("GET /v1/users?limit=10"),
    Route("PATCH /v1/users/{user_id}", {"groups": ["{new}"]}, at=_MEMBER),
    Route("GET /v1/users/{user_id}/limits", at={"user_id": "ada"}),
    Route("PUT /v1/users/{user_id}/limits", {"tokens_per_day": 1000}, at=_MEMBER),
    Route("GET /v1/keys?limit=10"),
    Route("GET /v1/keys?limit=10&user=member2"),
    Route("POST /v1/keys", {"user": "member1"}),
    Route("DELETE /v1/keys/{key_id}", before=steps.new_key),
    Route("GET /v1/orgs?limit=10", caller="operator"),
    Route("GET /v1/orgs/{org}", at=_ACME),
    Route("PUT /v1/orgs/{org}", {"support_access": True}, at=_ACME),
    Route("GET /v1/orgs/{org}/limits", at=_ACME),
    Route("PUT /v1/orgs/{org}/limits", {"tokens_per_day": 10**9}, at=_ACME, caller="operator"),
    Route("GET /v1/webhook-deliveries?limit=10", caller="operator"),
    Route("GET /v1/webhook-deliveries?limit=10&status=failed", caller="operator"),
    Route("POST /v1/webhook-deliveries/{delivery_id}/retry", caller="operator"),
]

_COMMANDS = [
    Command("migrate"),
    Command("ask Hello."),
    Command("inspect {turn_id}", before=steps.ended_turn),
    Command("replay default {turn_id}", before=steps.ended_turn),
    Command("agents list"),
    Command("agents apply agents.toml", before=steps.local_files),
    Command("agents publish support 1"),
    Command("notes sync inbox --prefix inbox", before=steps.local_files),
    Command("schedules create Floods? --timezone UTC --cron '0 9 1 1 *'"),
    Command("schedules list"),
    Command("schedules runs {schedule_id}"),
    Command("schedules pause {schedule_id}"),
    Command("schedules resume {schedule_id}"),
    Command("schedules delete {new_schedule_id}", before=steps.new_schedule),
    Command("keys create member1 --org acme"),
    Command("keys list", must="print every key"),
    Command("keys revoke {key_id}", before=steps.new_key),
    Command("models set own --base-url {model_url}"),
    Command("models list"),
    Command("credentials reencrypt"),
    Command("models delete own", before=steps.new_model),
    Command("users list", must="print every user"),
    Command("users disable member2 --org acme"),
    Command("users enable member2 --org acme"),
    Command("users groups member2 hr --org acme"),
    Command("orgs list", must="print every organisation"),
    Command("orgs set acme --public-shares"),
    Command("shares list", must="print every share"),
    Command("shares revoke {share_id}", before=steps.new_share),
    Command("webhooks list"),
    Command("webhooks retry --failed app"),
]

_UNINDEXED = {"once": True, "after": Account.skip_indexing}
_JOBS = [
    Route(
        "POST /v1/replays",
        {"agent": "default", "turns": ["{turn_id}"]},
        before=steps.ended_turn,
        is_job=True,
        once=True,
    ),
    Route("DELETE /v1/jobs/{job_id}", before=steps.finished_replay, once=True),
    Route("POST /v1/index/rebuild", must="queue all the user's notes", **_UNINDEXED),
    Route(
        "DELETE /v1/chats/{chat_id}?purge=true",
        at={"chat_id": "{spare_chat_id}"},
        must="erase the chat",
        once=True,
    ),
    Route("POST /v1/exports", is_job=True, must=_ALL, once=True),
    Route("GET /v1/jobs"),
    Route("GET /v1/jobs/{job_id}", before=steps.saved_export),
    Route("GET /v1/jobs/{job_id}/file", before=steps.saved_export, must="send the file"),
    Route(
        "POST /v1/imports",
        file="export.zip",
        caller="bo@org1",
        before=steps.saved_export,
        is_job=True,
        must=_ALL,
        **_UNINDEXED,
    ),
    Command("export copy.zip", must=_ALL),
    # The route has just imported the file, so this only finds that all of it is there.
    Command("import export.zip", caller="bo@org1", before=steps.saved_export, must=_ALL),
    Command("users move bo --from org1 --org acme", must=_ALL, **_UNINDEXED),
    Route("GET /v1/search?q=river&in=chats", before=steps.indexed_chats, expect="miles"),
    Route("DELETE /v1/users/{user_id}", at={"user_id": "ada"}, caller="member1", must=_ALL, once=True),
    Route("DELETE /v1/orgs/{org}", at=_ACME, caller="operator", must="erase all its users' data", once=True),
]

CASES: list[Case] = [*_CHATS, *_TURNS, *_NOTES, *_SCHEDULES, *_ADMINISTRATION, *_COMMANDS, *_JOBS]
