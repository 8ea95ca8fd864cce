"""Decides what follows a model call that failed: the same model again, a fallback, or the turn's failure."""

import asyncio
import random
import time
from dataclasses import dataclass

import structlog

from agent_worker import metrics
from agent_worker.providers.model import Model, ModelError
from shared.memory_budget import budget_for
from shared.messages import Message
from shared.settings.limits import Limits
from shared.text import estimate_tokens

log = structlog.get_logger()

_LONGEST_PAUSE_SECONDS = 60
_LONGEST_REST_SECONDS = 3600
# These say something of the model. Any other failure may be the fault of one request.
_DOWN = {"model_unreachable", "model_timeout", "model_unavailable", "model_rate_limited", "model_quota"}


@dataclass(slots=True)
class Outage:
    code: str
    message: str
    retryable: bool
    # Until then the model is passed over, if another can answer.
    rest_until: float
    # Until then its provider has asked not to be called.
    retry_at: float

    def is_worth_waiting_for(self) -> bool:
        return self.retryable and self.retry_at - time.monotonic() <= _LONGEST_PAUSE_SECONDS


# By model, what a worker's turns have found out.
Outages = dict[str, Outage]


class Lineup:
    """A turn's model and its fallbacks, of which `model` is the one to call next."""

    def __init__(self, models: list[Model], outages: Outages, limits: Limits) -> None:
        self._models = models
        # A model with no fallback is always tried, since nothing else could answer.
        self._outages = outages if len(models) > 1 else {}
        self._limits = limits
        self._round = self._retries = 0
        self._failed: set[str] = set()
        self._pause_until = 0.0
        self.model = self._first_up() or self._soonest_back()

    def keep_those_fit_for(self, question: Message, system: str) -> None:
        """Drops the fallbacks that could not see the question's images, or hold its text."""
        if len(self._models) == 1:
            return
        has_images, tokens = (
            any(each.is_image for each in question.attachments),
            estimate_tokens(question.text),
        )
        self._models[1:] = [
            each
            for each in self._models[1:]
            if (each.settings.vision or not has_images) and tokens <= budget_for(each.settings, None, system)
        ]
        if self.model not in self._models:
            self.model = self._first_up() or self._soonest_back()

    async def wait_until_due(self) -> None:
        """Waits out a retry's pause and the provider's `Retry-After`. Raises if that would take too long."""
        outage = self._outages.get(self.model.name)
        seconds = max(self._pause_until, outage.retry_at if outage else 0) - time.monotonic()
        if outage and outage.retry_at - time.monotonic() > _LONGEST_PAUSE_SECONDS:
            raise ModelError(outage.code, outage.message, retryable=True)
        if seconds > 0:
            await asyncio.sleep(seconds)

    def note_answer(self) -> None:
        outage = self._outages.get(self.model.name)
        # A long reply may end well after its provider has begun to refuse new ones.
        if outage and outage.retry_at <= time.monotonic():
            del self._outages[self.model.name]
        if self.model is not self._models[0]:
            metrics.MODEL_FALLBACKS.labels(self._models[0].name, self.model.name).inc()

    def note_failure(self, error: ModelError, round_: int) -> None:
        """Chooses the model for the next try. Raises the error if there is to be none."""
        if round_ != self._round:
            self._round, self._retries, self._failed = round_, 0, set()
        is_down, may_retry = error.code in _DOWN, self._retries < self._limits.model_retries
        if not (is_down or error.retryable):
            raise error
        now, asked = time.monotonic(), min(error.retry_after or 0, _LONGEST_REST_SECONDS)
        if is_down:
            rest = asked or self._limits.model_rest_seconds
            self._outages[self.model.name] = Outage(
                error.code, error.message, error.retryable, now + rest, now + asked
            )
        if is_down or not may_retry:
            self._failed.add(self.model.name)
            if fallback := self._first_up():
                log.warning("model_fell_back", model=self.model.name, fallback=fallback.name)
                self.model = fallback
                return
            self.model = self._soonest_back()
        outage = self._outages.get(self.model.name) if is_down else None
        if not may_retry or (outage and not outage.is_worth_waiting_for()):
            raise error
        if not (outage and outage.retry_at > now):
            # Jittered, so that the turns that one outage broke do not all come back at once.
            pause = self._limits.model_retry_seconds * 2.0**self._retries * random.uniform(0.5, 1)
            self._pause_until = now + pause
        self._retries += 1

    def _first_up(self) -> Model | None:
        """Gives the first model that is not resting, and has not failed in this round."""
        now = time.monotonic()
        for model in self._models:
            outage = self._outages.get(model.name)
            if model.name not in self._failed and not (outage and outage.rest_until > now):
                if outage:
                    # This turn finds out whether the model is back, and the others keep away meanwhile.
                    outage.rest_until = now + self._limits.model_rest_seconds
                return model
        return None

    def _soonest_back(self) -> Model:
        now = time.monotonic()

        def wait_for(model: Model) -> tuple[bool, float]:
            outage = self._outages.get(model.name)
            return (not outage.retryable, max(outage.retry_at, now)) if outage else (False, now)

        return min(self._models, key=wait_for)
