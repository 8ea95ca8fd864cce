"""Inputs that are costly to handle, a model that can take them, and a gauge of a service's memory."""

import asyncio
import io
import random
import zlib
from contextlib import suppress

import psutil
from aiohttp import web
from PIL import Image

from anabranch.testing.scripted_model import event

# The validator explains why the answer does not fit with a tree of errors that doubles at each level.
RECURSIVE_SCHEMA = {"anyOf": [{"type": "array", "items": {"$ref": "#"}}] * 2}
DEEP_ANSWER = "[" * 30 + "1" + "]" * 30
# Each of these patterns compiles to megabytes.
SWELLING_SCHEMA = {"properties": {f"p{n}": {"pattern": rf"(\p{{L}}{{30}}){{5}}{n}"} for n in range(60)}}


def noisy_photo(side=1568):
    """A JPEG that stays large when it is scaled for a model."""
    file = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(1).randbytes(3 * side**2)).save(file, "JPEG")
    return file.getvalue()


def blank_png(side=8000, interlaced=False):
    """A small file of many transparent pixels. It is written by hand, to spare the caller their memory."""

    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    # An interlaced image has seven passes, each of every so many columns and rows.
    passes = [(8, 8), (8, 8), (4, 8), (4, 4), (2, 4), (2, 2), (1, 2)] if interlaced else [(1, 1)]
    packer = zlib.compressobj(1)
    rows = [packer.compress(bytes(1 + 4 * side // x)) for x, y in passes for _ in range(side // y)]
    header = side.to_bytes(4) * 2 + bytes([8, 6, 0, 0, interlaced])
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", b"".join(rows) + packer.flush()), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def memory_with_children(pid):
    """The resident bytes of a process and all its descendants."""
    parent = psutil.Process(pid)
    total = parent.memory_info().rss
    for child in parent.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            # Between its fork and its exec a child shows its parent's memory, which it only shares.
            if child.cmdline() != parent.cmdline():
                total += child.memory_info().rss
    return total


class DrainingModel:
    """A model that counts each request's bytes without keeping them, and gives one answer to all."""

    def __init__(self):
        self.answer = "ok"
        self.request_bytes = []
        # Answers wait while this is clear.
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        self.request_bytes.append(sum([len(data) async for data in request.content.iter_any()]))
        await self.may_answer.wait()
        choice = {"index": 0, "delta": {"content": self.answer}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
        body = event({"choices": [choice], "usage": usage}) + b"data: [DONE]\n\n"
        return web.Response(body=body, content_type="text/event-stream")
