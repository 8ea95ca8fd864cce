"""A plain useChat hook: it reads only `data:` lines, appends text, and merges annotations one level deep."""

import json
from contextlib import asynccontextmanager


def said(role, content, id=None, **more):
    return {"id": id, "role": role, "content": content, **more}


class Bubble:
    def __init__(self):
        self.text, self.metadata, self.chunks, self.done = "", {}, [], False

    async def read(self, until=lambda bubble: False):
        while not until(self) and (line := await anext(self.lines, None)) is not None:
            if line.startswith("data:"):
                self._apply(line.removeprefix("data:").strip())
        return self

    def _apply(self, data):
        assert not self.done, f"{data} came after [DONE]"
        if data == "[DONE]":
            self.done = True
            return
        self.chunks.append(chunk := json.loads(data))
        if chunk["type"] == "text":
            self.text += chunk["content"]
        else:
            assert chunk["type"] == "annotation"
            self.metadata |= chunk["data"]


@asynccontextmanager
async def hook_stream(user, *messages, bubble=None, **body):
    body = {"messages": list(messages), "stream": True} | body
    headers = {"Authorization": f"Bearer {user.token}"}
    async with user.http.stream("POST", f"{user.url}/api/chat", json=body, headers=headers) as response:
        assert response.status_code == 200, await response.aread()
        assert response.headers["content-type"].startswith("text/event-stream")
        bubble = bubble or Bubble()
        bubble.lines = response.aiter_lines()
        yield bubble


async def hook_send(user, *messages, **body):
    async with hook_stream(user, *messages, **body) as bubble:
        assert (await bubble.read()).done
        return bubble
