"""A user of Anabranch who has one chat, and reaches it as the clients of one route do."""

from typing import Any
from uuid import UUID, uuid4

import aiohttp

from benchmarks.rig import Rig
from tests.support.client import token_for

NATIVE = "/v1/turns"
ROUTES = (NATIVE, "/v1/chat/completions", "/v1/responses", "/api/ag-ui")


class ReturningUser:
    def __init__(self, rig: Rig, url: str, route: str, each_answer: str) -> None:
        self._rig, self._url, self._route, self._each_answer = rig, url, route, each_answer
        self._headers = {"Authorization": f"Bearer {token_for(uuid4().hex)}"}
        self._history: list[dict[str, str]] = []
        self._last_question: dict[str, str] = {}
        self._chat_id: str | None = None
        self._response_id: str | None = None

    async def ask(self, http: aiohttp.ClientSession, text: str) -> aiohttp.ClientResponse:
        self._last_question = {"id": str(uuid4()), "role": "user", "content": text}
        messages = [*self._history, self._last_question]
        bodies = {
            NATIVE: {"chat_id": self._chat_id, "message": text},
            "/v1/chat/completions": {"messages": messages, "stream": True},
            "/v1/responses": {"input": text, "previous_response_id": self._response_id, "stream": True},
            "/api/ag-ui": {"threadId": "thread", "runId": "run", "messages": messages},
        }
        return await http.post(self._url + self._route, json=bodies[self._route], headers=self._headers)

    async def remember(self) -> None:
        """Makes the latest exchange a part of the history."""
        answer = {"id": str(uuid4()), "role": "assistant", "content": self._each_answer}
        self._history += [self._last_question, answer]
        if not self._chat_id:
            [chat] = (await self._call("GET", "/v1/chats"))["items"]
            self._chat_id = chat["id"]
        if self._route == "/v1/responses":
            self._response_id = f"resp_{UUID((await self._messages())[-1]['turn_id']).hex}"

    async def rewind(self) -> None:
        """Deletes what follows the history. It fails if the latest turn went to another chat."""
        await self._call("DELETE", f"/v1/messages/{(await self._messages())[len(self._history)]['id']}")

    async def _messages(self) -> list[dict[str, Any]]:
        return (await self._call("GET", f"/v1/chats/{self._chat_id}/messages"))["items"]

    async def _call(self, method: str, path: str) -> dict[str, Any]:
        asked = self._rig.http.request(method, self._url + path, headers=self._headers, raise_for_status=True)
        async with asked as response:
            return await response.json(content_type=None)
