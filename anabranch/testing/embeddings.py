"""An OpenAI-compatible embeddings server that needs no model: a text's vector is the bag of its words."""

import re
import zlib
from typing import Any

from aiohttp import web

from anabranch.testing.loopback import LoopbackServer


def vector_of(text: str, size: int = 256) -> list[float]:
    # The first value keeps the vector of a text without words from being all zeros.
    vector = [0.01] + [0.0] * (size - 1)
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector


class BagOfWords(LoopbackServer):
    size = 256

    def __init__(self, route: str = "/embeddings") -> None:
        super().__init__("/v1", route)

    @property
    def settings(self) -> dict[str, Any]:
        return {"embedding_url": self.url, "embedding_model": "bag-of-words"}

    def embed(self, texts: list[str]) -> dict[str, Any]:
        """Returns the body of the reply for these texts."""
        data = [{"index": index, "embedding": vector_of(text, self.size)} for index, text in enumerate(texts)]
        tokens = 7 * len(texts)
        return {"data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        return web.json_response(self.embed((await request.json())["input"]))
