"""Decides what follows a model call that failed: the same model again, a fallback, or the turn's failure.

If a model is unreachable, silent, unavailable, rate-limited or out of quota, its next fallback is called at
once, and the model has a cooldown. After any other error that is retried, the fallback is called once the
retries are spent. The remaining errors fail the turn, so that a wrong key or name is not hidden.

- A cooldown lasts for the `Retry-After`, or else for `ANABRANCH_MODEL_REST_SECONDS`. Then one turn tries the
  model again. Each worker keeps its own cooldowns, and a model with no fallbacks has none.
- One request can cause a 429, a 500 or a timeout, so a cooldown applies only to its chat. It applies to a
  user once three of their chats have failed with no answer in between, and to an organisation once it applies
  to three of its users. Only `model_unreachable` applies to everyone.
- When all models have failed, each retry goes to the one whose cooldown ends first.
- A fallback goes on from the last stored step, with the history that fits its own window. It is skipped if
  the question is too long for it, or has an image that it cannot see. Its own `fallbacks` are not followed,
  and an agent's `models` does not limit it.
- A message's `model_id` and its row in the ledger name the model that answered. The chat's next turn starts
  again with the model that was asked for.
"""

import random
import time

import structlog

from agent_worker import metrics
from agent_worker.agent.cooldowns import Caller, Cooldowns, Outage, Outages
from agent_worker.providers.model import Model, ModelError, metric_label
from shared.chats import Message
from shared.memory_budget import budget_for
from shared.owners import org_key
from shared.settings.limits import Limits
from shared.text import estimate_tokens

log = structlog.get_logger()

_LONGEST_PAUSE_SECONDS = 60
# After these a fallback is called at once, and the model has a cooldown.
_DOWN = {"model_unreachable", "model_timeout", "model_unavailable", "model_rate_limited", "model_quota"}


def _is_worth_waiting_for(outage: Outage) -> bool:
    return outage.retryable and outage.retry_at - time.monotonic() <= _LONGEST_PAUSE_SECONDS


class FallbackChain:
    """A turn's model and its fallbacks, of which `model` is the one to call next."""

    def __init__(self, models: list[Model], outages: Outages, limits: Limits, caller: Caller) -> None:
        self._models = models
        # A model with no fallback is always tried, since nothing else could answer.
        self._cooldowns = Cooldowns(outages if len(models) > 1 else {}, caller, limits.model_rest_seconds)
        self._limits, self._org = limits, caller[0]
        self._round = self._retries = 0
        self._failed: set[str] = set()
        self._pause_until = 0.0
        self.model = self._first_available() or self._soonest_back()

    def drop_unfit_fallbacks(self, question: Message, system: str) -> None:
        """Drops the fallback models that lack vision for the question's images, or room for its text."""
        if len(self._models) == 1:
            return
        has_images = any(each.is_image for each in question.attachments)
        tokens = estimate_tokens(question.text)
        self._models[1:] = [
            each
            for each in self._models[1:]
            if (each.settings.vision or not has_images) and tokens <= budget_for(each.settings, None, system)
        ]
        if self.model not in self._models:
            self.model = self._first_available() or self._soonest_back()

    def seconds_until_due(self) -> float:
        """Returns the wait before the next model call. Raises `ModelError` if `Retry-After` is too long."""
        outage = self._cooldowns.outage_of(self._key(self.model))
        seconds = max(self._pause_until, outage.retry_at if outage else 0) - time.monotonic()
        if outage and outage.retry_at - time.monotonic() > _LONGEST_PAUSE_SECONDS:
            raise ModelError(outage.code, outage.message, retryable=True)
        return seconds

    def note_answer(self) -> None:
        self._cooldowns.note_answer(self._key(self.model))
        if self.model is not self._models[0]:
            metrics.MODEL_FALLBACKS.labels(*map(metric_label, (self._models[0], self.model))).inc()

    def note_failure(self, error: ModelError, round_: int) -> None:
        """Chooses the model to try after a failed call. Re-raises `error` if no retry is allowed."""
        if round_ != self._round:
            self._round, self._retries, self._failed = round_, 0, set()
        is_down, may_retry = error.code in _DOWN, self._retries < self._limits.model_retries
        if not (is_down or error.retryable):
            raise error
        now = time.monotonic()
        if is_down:
            self._cooldowns.note_failure(self._key(self.model), error)
        if is_down or not may_retry:
            self._failed.add(self.model.name)
            if fallback := self._first_available():
                log.warning("model_fell_back", model=self.model.name, fallback=fallback.name)
                self.model = fallback
                return
            self.model = self._soonest_back()
        outage = self._cooldowns.outage_of(self._key(self.model)) if is_down else None
        if not may_retry or (outage and not _is_worth_waiting_for(outage)):
            raise error
        if not (outage and outage.retry_at > now):
            # Jittered, so that the turns that one outage broke do not all come back at once.
            pause = self._limits.model_retry_seconds * 2.0**self._retries * random.uniform(0.5, 1)
            self._pause_until = now + pause
        self._retries += 1

    def _key(self, model: Model) -> str:
        """Names a model for its cooldowns. Two organisations' own models may have the same name."""
        return org_key(self._org) + model.name if model.settings.is_own else model.name

    def _first_available(self) -> Model | None:
        """Returns the first model that is not in cooldown and has not failed in this round."""
        now = time.monotonic()
        for model in self._models:
            outage = self._cooldowns.outage_of(self._key(model))
            if model.name not in self._failed and not (outage and outage.cooldown_until > now):
                if outage:
                    # This turn probes whether the model has recovered. Other turns skip it meanwhile.
                    outage.cooldown_until = now + self._limits.model_rest_seconds
                return model
        return None

    def _soonest_back(self) -> Model:
        now = time.monotonic()

        def wait_for(model: Model) -> tuple[bool, float]:
            outage = self._cooldowns.outage_of(self._key(model))
            return (not outage.retryable, max(outage.retry_at, now)) if outage else (False, now)

        return min(self._models, key=wait_for)
