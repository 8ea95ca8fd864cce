"""Remembers which models are down, without letting one request take a model away from other callers.

A request can cause most failures by itself: its size can bring a 429 or a timeout, and its content a 500. So
a failure counts only for its own chat. It counts for a user once three of their chats have met one with no
answer in between, and likewise for an organisation after three of its users. Only a failure to connect,
where no request was sent, counts for everyone.
"""

import time
from dataclasses import dataclass, field

from agent_worker.providers.model import ModelError

_FAILURES_TO_WIDEN = 3
_LONGEST_COOLDOWN_SECONDS = 3600
_MAX_SCOPES = 10_000

# The organisation, the user and the chat that a call is made for.
Caller = tuple[str, ...]


@dataclass(slots=True)
class Outage:
    code: str
    message: str
    retryable: bool
    # Until this time the model is skipped, if a fallback can answer.
    cooldown_until: float
    # Until this time the provider has asked not to be called (`Retry-After`).
    retry_at: float


@dataclass(slots=True)
class OutageScope:
    """One model's recent failures for a chat, a user, an organisation or everyone."""

    outage: Outage | None = None
    # The chats or users within it that failed last, and the seconds that each was told to wait.
    failed: dict[str, float] = field(default_factory=dict)


# A worker's record of model failures. A key is a model's name followed by a prefix of a `Caller`.
Outages = dict[tuple[str, ...], OutageScope]


class Cooldowns:
    """Reads and updates a worker's record of model outages on behalf of one chat."""

    def __init__(self, outages: Outages, caller: Caller, cooldown_seconds: float) -> None:
        self._outages = outages
        self._caller = caller
        self._cooldown_seconds = cooldown_seconds

    def outage_of(self, model: str) -> Outage | None:
        """Returns the longest of the model's outages that hold for this caller."""
        known = [self._outages[key].outage for key in self._keys(model) if key in self._outages]
        return max(filter(None, known), key=lambda outage: outage.cooldown_until, default=None)

    def note_answer(self, model: str) -> None:
        for key in self._keys(model):
            scope = self._outages.get(key)
            # A long reply may end well after its provider has begun to refuse new ones.
            if scope and not (scope.outage and scope.outage.retry_at > time.monotonic()):
                del self._outages[key]

    def note_failure(self, model: str, error: ModelError) -> None:
        key: tuple[str, ...] = (model,) if error.code == "model_unreachable" else (model, *self._caller)
        wait = min(error.retry_after or 0, _LONGEST_COOLDOWN_SECONDS)
        while True:
            now = time.monotonic()
            until = now + (wait or self._cooldown_seconds)
            self._scope(key).outage = Outage(error.code, error.message, error.retryable, until, now + wait)
            # No organisation's failures count for another.
            if len(key) <= 2:
                return
            key, member = key[:-1], key[-1]
            scope = self._scope(key)
            others = [each for each in scope.failed.items() if each[0] != member]
            scope.failed = dict([*others, (member, wait)][-_FAILURES_TO_WIDEN:])
            if len(scope.failed) < _FAILURES_TO_WIDEN:
                return
            # The shortest, so that no single request decides how long the others wait.
            wait = min(scope.failed.values())

    def _keys(self, model: str) -> list[tuple[str, ...]]:
        return [(model, *self._caller[:depth]) for depth in range(len(self._caller) + 1)]

    def _scope(self, key: tuple[str, ...]) -> OutageScope:
        """Returns the scope for `key`, creating it if needed and evicting the least recently written."""
        scope = self._outages[key] = self._outages.pop(key, OutageScope())
        if len(self._outages) > _MAX_SCOPES:
            del self._outages[next(iter(self._outages))]
        return scope
