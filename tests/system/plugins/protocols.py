"""A client for each protocol that sends its conversation as it was typed, and the search for a leak."""

import json
from uuid import uuid4

from tests.support.attachments import data_url

PROTOCOLS = ["native", "hook", "ai-sdk", "ag-ui", "chat-completions", "responses"]


class Conversation:
    def __init__(self, user, protocol, earlier=(), agent="default"):
        self.user, self.protocol, self.agent = user, protocol, agent
        self.said, self.key, self.chat_id = list(earlier), uuid4().hex, None

    async def send(self, text, extra=""):
        """`extra` goes wherever the protocol takes more text: a context, a system message, a file."""
        self.said.append(text)
        path, body = self._request(text, extra)
        response = await self.user.request("POST", path, json=body)
        if self.protocol == "native" and response.is_success:
            self.chat_id = json.loads(response.text.split("data: ")[1].partition("\n")[0])["chat_id"]
        return response

    def _request(self, text, extra):
        messages = [
            {"id": f"m{place}", "role": ("user", "assistant")[place % 2], "content": said}
            for place, said in enumerate(self.said)
        ]
        plain = [{"role": each["role"], "content": each["content"]} for each in messages]
        system = [{"id": "s", "role": "system", "content": extra}] if extra else []
        files = [{"name": "a.txt", "url": data_url(extra.encode(), "text/plain")}] if extra else []
        options = {"agent": self.agent} | ({"context": extra} if extra else {})
        match self.protocol:
            case "native":
                return "/v1/turns", {"message": text, "chat_id": self.chat_id, **options}
            case "hook":
                return "/api/chat", {
                    "messages": plain,
                    "sessionId": self.key,
                    "attachments": files,
                    **options,
                }
            case "ai-sdk":
                ui = [each | {"parts": [{"type": "text", "text": each["content"]}]} for each in messages]
                return "/api/ai-sdk", {"id": self.key, "messages": ui, "attachments": files, **options}
            case "ag-ui":
                run = {"threadId": self.key, "runId": "r", "forwardedProps": {"agent": self.agent}}
                context = [{"description": "Page", "value": extra}] if extra else []
                return "/api/ag-ui", run | {"messages": system + messages, "context": context}
            case "chat-completions":
                return "/v1/chat/completions", {
                    "model": self.agent,
                    "messages": system + plain,
                    "stream": True,
                }
        body = {"model": self.agent, "input": system + plain, "instructions": extra, "stream": True}
        return "/v1/responses", body


async def places_with(text, stack, model):
    """Names the model requests, tables and Redis keys that hold this text."""
    found = [f"request {n}" for n, request in enumerate(model.requests) if text in json.dumps(request.body)]
    for (table,) in await stack.sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        holds = f"SELECT count(*) FROM {table} t WHERE strpos(t::text, $1) + strpos(t::text, $2) > 0"
        if await stack.sql.fetchval(holds, text, text.encode().hex()):
            found.append(table)
    for key in await stack.redis.keys():
        kind = await stack.redis.type(key)
        # A dump may be compressed, so lists and strings are read as they are.
        read = {b"list": ("LRANGE", key, 0, -1), b"string": ("GET", key)}.get(kind, ("DUMP", key))
        if text in f"{key} {await stack.redis.execute_command(*read)}":
            found.append(key)
    return found
