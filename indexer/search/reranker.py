"""Reranks the top search hits with a local cross-encoder or a remote reranking API."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import httpx
import msgspec
import structlog
from prometheus_client import Counter

from indexer.embedding.budget import OverBudget, check_budget
from indexer.models.model import ModelError, OnnxModel, load_model, model_threads
from indexer.models.tokenizer import TokenizerProcess, Tokens
from indexer.search.searcher import Passage
from shared.chats import Outcome, Usage
from shared.db.engine import Database
from shared.errors import Unavailable
from shared.http import NO_ANSWER, Transport
from shared.ledger import ProviderCall, close_call, open_call
from shared.notes.search import Search
from shared.settings import Settings

log = structlog.get_logger()

RERANKS = Counter(
    "anabranch_reranks",
    "Searches that asked the reranker: `ok`, or `failed` and served without it.",
    ["outcome"],
)


class RerankError(Exception):
    """The reranker gave no scores. The message holds no key, URL or text."""


class Scorer(Protocol):
    async def load(self) -> None: ...

    async def score(self, query: str, hits: list[Passage]) -> list[float]: ...

    async def close(self) -> None: ...


class Reranker:
    def __init__(self, settings: Settings, model: str) -> None:
        url = settings.rerank_url
        self._scorer: Scorer = _Endpoint(settings, model, url) if url else _Local(settings, model)
        self._candidates = settings.rerank_candidates
        self._seconds = settings.rerank_seconds
        self._is_up = False
        self._is_loaded = False
        for outcome in ("ok", "failed"):
            RERANKS.labels(outcome)

    async def load(self) -> None:
        """Loads the model unless that is done. A failure is logged, and the next call tries again."""
        try:
            if not self._is_loaded:
                await self._scorer.load()
                self._is_loaded = self._is_up = True
        except ModelError as error:
            log.warning("reranker_failed", cause=str(error))

    async def check(self) -> None:
        if not self._is_up:
            raise Unavailable("The reranker")

    async def reorder(self, query: str, hits: list[Passage]) -> list[Passage]:
        """Reorders the best hits. If the reranker fails or takes too long, they stay as they are."""
        best = hits[: self._candidates]
        if len(best) < 2:
            return hits
        try:
            async with asyncio.timeout(self._seconds):
                scores = await self._scorer.score(query, best)
        except (RerankError, TimeoutError) as error:
            if self._is_up:
                log.warning("reranker_failed", cause=str(error) or "It took too long.")
            self._is_up = False
            RERANKS.labels("failed").inc()
            return hits
        self._is_up = True
        RERANKS.labels("ok").inc()
        order = sorted(range(len(best)), key=lambda place: -scores[place])
        # Each place keeps its score, so that the scores still fall from the first hit to the last.
        moved = [replace(best[old], score=hit.score) for old, hit in zip(order, best, strict=True)]
        return moved + hits[len(best) :]

    async def close(self) -> None:
        await self._scorer.close()


@dataclass(frozen=True, slots=True)
class PaidReranks:
    """Wraps the reranker to check the user's budget and record usage, when reranking has a price."""

    db: Database
    settings: Settings
    reranker: Reranker

    async def rerank(self, search: Search, hits: list[Passage]) -> list[Passage]:
        """Reranks the hits, or returns them unchanged if the user's budget is spent."""
        price, model = self.settings.rerank_price, self.settings.rerank_model
        if price is None or model is None or len(hits) < 2:
            return await self.reranker.reorder(search.query, hits)
        call = ProviderCall(
            user_id=search.user_id,
            purpose="rerank",
            model=model,
            prices=None,
            fee=price / 1000,
            estimated_prompt_tokens=0,
        )
        try:
            async with self.db.connection() as conn:
                await check_budget(conn, search.user_id, self.settings, indexing=False)
                await open_call(conn, call)
        except OverBudget:
            return hits
        started = time.monotonic()
        status: Outcome = "aborted"
        try:
            reordered = await self.reranker.reorder(search.query, hits)
            # `reorder` returns the same list object when it fails.
            status = "failed" if reordered is hits else "done"
            return reordered
        finally:
            elapsed_ms = round((time.monotonic() - started) * 1000)
            charged = replace(call, fee=0) if status == "failed" else call
            async with self.db.connection() as conn:
                await close_call(conn, charged, status, Usage(), response_time_ms=elapsed_ms)


class _Local:
    def __init__(self, settings: Settings, name: str) -> None:
        self._name = name
        self._loaded: tuple[OnnxModel, TokenizerProcess] | None = None
        self._threads = ThreadPoolExecutor(model_threads(settings))

    async def load(self) -> None:
        self._loaded = await load_model(self._name, "ANABRANCH_RERANK_MODEL", _open_cross_encoder)

    async def score(self, query: str, hits: list[Passage]) -> list[float]:
        if self._loaded is None:
            raise RerankError("The model is not loaded.")
        model, tokenizer = self._loaded
        loop = asyncio.get_running_loop()
        try:
            pairs = await tokenizer.tokenize_pairs(query, [hit.text for hit in hits])
            logits = await asyncio.gather(
                *(loop.run_in_executor(self._threads, _score, model, pair) for pair in pairs)
            )
        except Exception as error:
            # The runtime's errors share no base class.
            raise RerankError(f"The model failed ({type(error).__name__}).") from error
        # A model that is small enough for a CPU does worse alone than the fused order, and better beside it.
        return [logit + hit.score for logit, hit in zip(logits, hits, strict=True)]

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        if self._loaded:
            _, tokenizer = self._loaded
            await tokenizer.close()


async def _open_cross_encoder(folder: Path, weights: Path, tokenizer: TokenizerProcess) -> OnnxModel:
    model, (pair,) = await asyncio.gather(
        asyncio.to_thread(OnnxModel, folder, weights, quantised=True),
        tokenizer.tokenize_pairs("A model that gives no single score", ["should fail now."]),
    )
    await asyncio.to_thread(_score, model, pair)
    return model


def _score(model: OnnxModel, pair: Tokens) -> float:
    return float(model.run(pair, model.outputs[0]).item())


@dataclass(slots=True)
class _Result:
    index: int
    relevance_score: float


@dataclass(slots=True)
class _Reply:
    results: list[_Result] | None = None
    # Voyage's name for them.
    data: list[_Result] | None = None


class _Endpoint:
    def __init__(self, settings: Settings, model: str, url: str) -> None:
        self._model = model
        address = httpx.URL(url)
        self._url = address.copy_with(path=address.path.rstrip("/").removesuffix("/rerank") + "/rerank")
        key = settings.rerank_api_key
        headers = {"authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        self._http = httpx.AsyncClient(headers=headers, timeout=None, transport=Transport())

    async def load(self) -> None:
        return

    async def score(self, query: str, hits: list[Passage]) -> list[float]:
        body = {"model": self._model, "query": query, "documents": [hit.text for hit in hits]}
        try:
            response = await self._http.post(self._url, json=body)
        except NO_ANSWER as error:
            raise RerankError("The endpoint does not answer.") from error
        if not response.is_success:
            raise RerankError(f"The endpoint answered {response.status_code} {response.reason_phrase}.")
        try:
            reply = msgspec.json.decode(response.content, type=_Reply)
            scores = {each.index: each.relevance_score for each in reply.results or reply.data or []}
            return [scores[index] for index in range(len(hits))]
        except (msgspec.DecodeError, KeyError) as error:
            raise RerankError("The endpoint's answer lacks a score for each text.") from error

    async def close(self) -> None:
        await self._http.aclose()
