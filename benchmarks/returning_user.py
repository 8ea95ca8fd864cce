"""Users of Anabranch who have one chat each, and send what real clients of a protocol send."""

import re
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

import aiohttp

from benchmarks.lived_in import EXCHANGES, PAST_TOKENS, Chat, Server
from benchmarks.ours import Ours
from benchmarks.rig import Rig, answer_of
from tests.support.client import token_for

# Makes a new user, and returns their bearer token.
SignUp = Callable[[], Awaitable[str]]

PROTOCOLS = {
    "chat-completions": "/v1/chat/completions",
    "responses": "/v1/responses",
    "ag-ui": "/api/ag-ui",
    "ai-sdk": "/api/ai-sdk",
    "hook": "/api/chat",
}
# How the streams of AG-UI, the AI SDK and Responses name their answer.
_ANSWER_ID = re.compile(rb'"messageId": ?"([^"]+)"|"id": ?"(resp_[^"]+)"')
_PAST_ANSWER = answer_of(PAST_TOKENS)


async def _new_jwt() -> str:
    return str(token_for(uuid4().hex))


def native_users(rig: Rig, ours: Ours, sign_up: SignUp = _new_jwt) -> Server:
    async def new_chat() -> Chat:
        headers = {"Authorization": f"Bearer {await sign_up()}"}

        async def call(method: str, path: str) -> Any:
            async with rig.http.request(method, ours.url + path, headers=headers) as response:
                response.raise_for_status()
                return await response.json(content_type=None)

        async def ask(http: aiohttp.ClientSession, message: str) -> aiohttp.ClientResponse:
            return await http.post(url, json={"chat_id": chat_id, "message": message}, headers=headers)

        async def rewind() -> None:
            messages = (await call("GET", f"/v1/chats/{chat_id}/messages?limit=100"))["items"]
            await call("DELETE", f"/v1/messages/{messages[2 * EXCHANGES]['id']}")

        chat_id = (await call("POST", "/v1/chats"))["id"]
        return Chat(ask, rewind)

    url = f"{ours.url}/v1/turns"
    return Server(new_chat, ours.pids)


def users_who_start_chats(rig: Rig, ours: Ours) -> Server:
    """Each user has been here before, and now sends a message that starts a new chat."""

    async def new_chat() -> Chat:
        ask = ours.asker(uuid4().hex)
        await rig.turn(ask, rig.order(PAST_TOKENS, at_once=True))
        return Chat(ask)

    return Server(new_chat, ours.pids, exchanges=0)


def protocol_users(ours: Ours, protocol: str) -> Server:
    async def new_chat() -> Chat:
        client = _ProtocolClient(ours.url, protocol, await _new_jwt())
        return Chat(client.ask, remember=client.remember)

    return Server(new_chat, ours.pids)


class _ProtocolClient:
    """Sends the whole conversation with each message or, to Responses, the previous response's id."""

    def __init__(self, url: str, protocol: str, token: str) -> None:
        self._url, self._protocol = url + PROTOCOLS[protocol], protocol
        self._headers = {"Authorization": f"Bearer {token}"}
        self._history: list[dict[str, Any]] = []
        self._question: dict[str, Any] = {}
        self._answer_id: str | None = None

    async def ask(self, http: aiohttp.ClientSession, text: str) -> aiohttp.ClientResponse:
        self._question = self._message(str(uuid4()), "user", text)
        messages = [*self._history, self._question]
        bodies = {
            "chat-completions": {"messages": messages, "stream": True},
            "responses": {"input": text, "previous_response_id": self._answer_id, "stream": True},
            "ag-ui": {"threadId": "chat", "runId": self._question.get("id"), "messages": messages},
            "ai-sdk": {"id": "chat", "trigger": "submit-message", "messages": messages},
            "hook": {"sessionId": "chat", "messages": messages},
        }
        return await http.post(self._url, json=bodies[self._protocol], headers=self._headers)

    def remember(self, stream: bytes) -> None:
        named = _ANSWER_ID.search(stream)
        self._answer_id = (named[1] or named[2]).decode() if named else str(uuid4())
        self._history += [self._question, self._message(self._answer_id, "assistant", _PAST_ANSWER)]

    def _message(self, message_id: str, role: str, text: str) -> dict[str, Any]:
        if self._protocol == "chat-completions":
            return {"role": role, "content": text}
        if self._protocol == "ai-sdk":
            return {"id": message_id, "role": role, "parts": [{"type": "text", "text": text}]}
        return {"id": message_id, "role": role, "content": text}
