"""Embeds through a remote API (OpenAI-compatible, or Ark's multimodal), recording each request's usage."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import httpx
import msgspec
import numpy as np
import openai

from indexer.embedding.budget import OverBudget, check_budget
from indexer.embedding.embedder import EmbedderError, QueryVector, RequestBroke, TextRefused, Vector, unit
from shared.chats import Outcome, Usage
from shared.db.engine import Database
from shared.http import Transport
from shared.ledger import ProviderCall, close_call, open_call
from shared.settings import Settings
from shared.settings.agent import Prices
from shared.text import estimate_tokens

_PASSAGE_SECONDS = 60
_QUERY_SECONDS = 4
# After a query has timed out, searches go by keywords for this long instead of each waiting again.
_PAUSE_SECONDS = 10
# llama-server answers 500 to a text that is too long.
_INPUT_ERROR_STATUSES = (400, 413, 422, 500)
_TRANSIENT_STATUSES = (408, 502, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


@dataclass(slots=True)
class _Embedding:
    embedding: list[float]
    index: int = 0


@dataclass(slots=True)
class _Tokens:
    prompt_tokens: int | None = None
    total_tokens: int | None = None


@dataclass(slots=True)
class _Reply:
    data: list[_Embedding] | _Embedding
    usage: _Tokens | None = None


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Overrides the SDK's defaults, which would send OPENAI_* variables as headers to any endpoint."""
        return {"Content-Type": "application/json"}


class RemoteEmbedder:
    lanes = 4

    def __init__(self, settings: Settings, url: str, db: Database) -> None:
        self._settings = settings
        self._db = db
        address = httpx.URL(url)
        self._multimodal = address.path.endswith("/embeddings/multimodal")
        path = address.path.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._url = address if self._multimodal else address.copy_with(path=path)
        # The multimodal endpoint fuses all the inputs of a request into one vector.
        self.batch = 1 if self._multimodal else settings.embedding_batch
        key = settings.embedding_api_key
        bearer = f"Bearer {key.get_secret_value()}" if key else openai.omit
        self._options: openai.RequestOptions = {"headers": {"Authorization": bearer}}
        http: Any = httpx.AsyncClient(transport=Transport())
        # The key goes in the header above. Given none here, the SDK would read OPENAI_API_KEY.
        self._client = _Client(api_key="unused", base_url=url, http_client=http, max_retries=0, timeout=None)
        self._paused_until = 0.0

    async def load(self) -> None:
        return

    async def passages(self, texts: list[str], user_id: str | None) -> list[Vector]:
        await self._check_budget(user_id, indexing=True)
        prefix = self._settings.embedding_passage_prefix
        return await self._embed([prefix + text for text in texts], user_id, _PASSAGE_SECONDS)

    async def query(self, text: str, user_id: str) -> QueryVector:
        if time.monotonic() < self._paused_until:
            raise EmbedderError("The embeddings endpoint does not answer.")
        try:
            await self._check_budget(user_id, indexing=False)
            (vector,) = await self._embed(
                [self._settings.embedding_query_prefix + text], user_id, _QUERY_SECONDS
            )
        except OverBudget as error:
            raise EmbedderError("A budget is spent.") from error
        except EmbedderError as error:
            if isinstance(error.__cause__, TimeoutError):
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            raise
        return QueryVector(vector)

    async def close(self) -> None:
        await self._client.close()

    async def _check_budget(self, user_id: str | None, *, indexing: bool) -> None:
        # The notes in `common/` have no owner. They are the operator's, who has no budget for them.
        if user_id:
            async with self._db.connection() as conn:
                await check_budget(conn, user_id, self._settings, indexing=indexing)

    async def _embed(self, texts: list[str], user_id: str | None, seconds: float) -> list[Vector]:
        price = self._settings.embedding_price
        call = ProviderCall(
            user_id=user_id,
            purpose="embedding",
            model=self._settings.embedding_model,
            prices=None if price is None else Prices(prompt=price, completion=0),
            estimated_prompt_tokens=sum(map(estimate_tokens, texts)),
        )
        async with self._db.connection() as conn:
            await open_call(conn, call)
        started = time.monotonic()
        status: Outcome = "failed"
        # Until the endpoint says otherwise, it may have done the work.
        usage = Usage(prompt_tokens=call.estimated_prompt_tokens, estimated=True)
        try:
            reply = _read(await self._post(texts, seconds))
            if tokens := reply.usage and (reply.usage.prompt_tokens or reply.usage.total_tokens):
                usage = Usage(prompt_tokens=tokens)
            vectors = _vectors(reply, len(texts))
            status = "done"
            return vectors
        except openai.APIStatusError as error:
            usage = Usage()
            raise _error_for(error.status_code, error.response.reason_phrase) from None
        except (openai.APIConnectionError, TimeoutError) as error:
            if isinstance(error.__cause__, _NEVER_SENT):
                usage = Usage()
                raise EmbedderError("The embeddings endpoint cannot be reached.") from error
            raise RequestBroke("The embeddings endpoint does not answer.") from error
        finally:
            elapsed_ms = round((time.monotonic() - started) * 1000)
            async with self._db.connection() as conn:
                await close_call(conn, call, status, usage, response_time_ms=elapsed_ms)

    async def _post(self, texts: list[str], seconds: float) -> bytes:
        body = {
            "model": self._settings.embedding_model,
            "input": [{"type": "text", "text": text} for text in texts] if self._multimodal else texts,
            "encoding_format": "float",
        }
        async with asyncio.timeout(seconds):
            return await self._client.post(str(self._url), cast_to=bytes, body=body, options=self._options)


def _error_for(status: int, reason: str) -> Exception:
    message = f"The embeddings endpoint answered {status} {reason}."
    if status in _INPUT_ERROR_STATUSES:
        return TextRefused(message)
    return RequestBroke(message) if status in _TRANSIENT_STATUSES else EmbedderError(message)


def _read(body: bytes) -> _Reply:
    try:
        return msgspec.json.decode(body, type=_Reply)
    except msgspec.DecodeError as error:
        raise RequestBroke("The embeddings endpoint's answer holds no embeddings.") from error


def _vectors(reply: _Reply, wanted: int) -> list[Vector]:
    items = sorted(reply.data, key=lambda item: item.index) if isinstance(reply.data, list) else [reply.data]
    if len(items) != wanted:
        raise TextRefused(f"The embeddings endpoint gave {len(items)} vectors for {wanted} texts.")
    vectors = [np.array(item.embedding, dtype=np.float32) for item in items]
    if not all(len(each) == len(vectors[0]) and 0 < np.linalg.norm(each) < np.inf for each in vectors):
        raise TextRefused("The embeddings endpoint gave a vector that cannot be used.")
    return [unit(each) for each in vectors]
