"""The test kit's embeddings endpoint, made strict, able to fail, and also in Ark's shape."""

import asyncio

from aiohttp import web

from anabranch.testing.embeddings import BagOfWords

KEY = "sk-embeddings-key"


class Embeddings(BagOfWords):
    def __init__(self):
        super().__init__("/embeddings{multimodal:(/multimodal)?}")
        self.clear()

    def clear(self):
        self.requests = []
        self.size = 256
        # Given a request's texts, this may answer in the endpoint's place.
        self.instead = lambda texts: None
        # A request whose text holds "gated" waits for one of these.
        self.gate = asyncio.Semaphore(0)

    def fail(self, status, when=lambda texts: True):
        self.instead = lambda texts: web.Response(status=status, text=KEY) if when(texts) else None

    def open_gate(self):
        """Lets all requests through from now on, since the indexer may send a text more than once."""
        for _ in range(10_000):
            self.gate.release()

    def mend(self):
        self.instead = lambda texts: None

    @property
    def texts(self):
        return [text for request in self.requests for text in request]

    @property
    def settings(self):
        return super().settings | {"embedding_api_key": KEY}

    async def _handle(self, request):
        body, multimodal = await request.json(), request.match_info["multimodal"]
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return web.Response(status=401)
        texts = [part["text"] for part in body["input"]] if multimodal else body["input"]
        if len(texts) > 10 or not all(texts) or body["encoding_format"] != "float":
            return web.Response(status=400)
        self.requests.append(texts)
        if any("gated" in text for text in texts):
            await self.gate.acquire()
        if (answer := self.instead(texts)) is not None:
            return answer
        reply = self.embed(texts)
        reply["data"] = self.embed([" ".join(texts)])["data"][0] if multimodal else reply["data"][::-1]
        if multimodal:
            del reply["data"]["index"]
        return web.json_response(reply)
