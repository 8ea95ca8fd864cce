"""An embeddings endpoint, in OpenAI's shape and in Ark's. A text's vector is the bag of its words."""

import asyncio
import re
import zlib

from aiohttp import web

KEY = "sk-embeddings-key"


def vector_of(text, size=256):
    vector = [0.01] + [0.0] * (size - 1)
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector


class Embeddings:
    def __init__(self):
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

    def mend(self):
        self.instead = lambda texts: None

    @property
    def texts(self):
        return [text for request in self.requests for text in request]

    @property
    def settings(self):
        return {"embedding_url": self.url, "embedding_model": "bag-of-words", "embedding_api_key": KEY}

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/v1/embeddings{multimodal:(/multimodal)?}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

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
        usage = {"prompt_tokens": 7 * len(texts), "total_tokens": 7 * len(texts)}
        if multimodal:
            return web.json_response(
                {"data": {"embedding": vector_of(" ".join(texts), self.size)}, "usage": usage}
            )
        data = [{"index": index, "embedding": vector_of(text, self.size)} for index, text in enumerate(texts)]
        return web.json_response({"data": data[::-1], "usage": usage})
