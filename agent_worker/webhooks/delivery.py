"""Delivers each webhook's events in arq jobs. A job only names a webhook, so a lost one loses no event.

Webhooks have an arq queue of their own, and each has its own job, connections and limit on open requests.
So a receiver that hangs holds up nothing but its own deliveries.
"""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Any

import httpx
import structlog
from arq import func
from prometheus_client import Counter, Gauge

from agent_worker.arq_worker import run_arq_worker
from agent_worker.webhooks.queue import DeliveryQueue
from agent_worker.webhooks.sending import Sender
from shared.backends import Backends
from shared.background import every, in_background
from shared.bus.connections import using_redis
from shared.db.rows import Row
from shared.errors import Unavailable
from shared.event_types import EventBody
from shared.http import Transport
from shared.jobs import arq_redis
from shared.settings import Settings

log = structlog.get_logger()

_QUEUE = "anabranch:webhooks"
_POLL_SECONDS = 0.25
# A job takes up no more deliveries after this long, so that it ends within arq's time limit.
_JOB_SECONDS = 300

_ATTEMPTS = Counter(
    "anabranch_webhook_attempts",
    "Attempts to deliver an event, by whether they left it `delivered`, `pending` or `failed`.",
    ["webhook", "status"],
)
_LONGEST_WAIT = Gauge(
    "anabranch_webhook_oldest_pending_seconds",
    "Age of the deployment's oldest pending delivery.",
    ["webhook"],
)


def senders_for(settings: Settings) -> dict[str, Sender]:
    """Returns each webhook's sender, by name. Raises `StartupError` if a secret is missing or malformed."""
    seconds = settings.webhook_timeout_seconds
    return {name: Sender(name, webhook, seconds) for name, webhook in settings.webhooks.items()}


async def deliver_webhooks(backends: Backends, senders: dict[str, Sender]) -> None:
    if not senders:
        return
    couriers: dict[str, _Courier] = {}
    async with AsyncExitStack() as stack:
        for name, sender in senders.items():
            http = await stack.enter_async_context(httpx.AsyncClient(transport=Transport()))
            couriers[name] = courier = _Courier(backends, name, sender, http)
            loops = every(_POLL_SECONDS, courier.enqueue_if_due), every(15, courier.measure_wait)
            await stack.enter_async_context(in_background(*loops))
        await run_arq_worker(
            backends.settings.redis_url,
            functions=[func(_deliver, name="deliver", timeout=2 * _JOB_SECONDS + 60)],
            queue_name=_QUEUE,
            ctx={"couriers": couriers},
            max_jobs=len(couriers) + 4,
            poll_delay=_POLL_SECONDS,
        )


async def _deliver(ctx: dict[Any, Any], *args: Any, **_kwargs: Any) -> None:
    # While the settings are being changed, another worker may know a webhook that this one does not.
    if courier := ctx["couriers"].get(args[0]):
        await courier.deliver_due()


class _Courier:
    """Delivers one webhook's events."""

    def __init__(self, backends: Backends, name: str, sender: Sender, http: httpx.AsyncClient) -> None:
        self._name, self._sender, self._http = name, sender, http
        self._queue = DeliveryQueue(backends.db, backends.settings, name)
        self._arq = arq_redis(backends.redis.connection_pool)
        self._concurrency = backends.settings.webhook_concurrency
        self._is_delivering = False
        for status in ("delivered", "pending", "failed"):
            _ATTEMPTS.labels(name, status)

    async def enqueue_if_due(self) -> None:
        if not self._is_delivering and await self._queue.has_due():
            async with using_redis():
                await self._arq.enqueue_job("deliver", self._name, _queue_name=_QUEUE, _expires=60)

    async def measure_wait(self) -> None:
        _LONGEST_WAIT.labels(self._name).set((await self._queue.longest_wait()).total_seconds())

    async def deliver_due(self) -> None:
        """Attempts deliveries until none is due, unless another job of this worker already does."""
        if self._is_delivering:
            return
        self._is_delivering = True
        try:
            await self._keep_sending(until=time.monotonic() + _JOB_SECONDS)
        except* Unavailable:
            log.warning("webhook_attempts_not_recorded", webhook=self._name)
        finally:
            self._is_delivering = False

    async def _keep_sending(self, until: float) -> None:
        sending: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as group:
            while time.monotonic() < until:
                if room := self._concurrency - len(sending):
                    sending |= {
                        group.create_task(self._attempt(row)) for row in await self._queue.claim(room)
                    }
                if not sending:
                    return
                _, sending = await asyncio.wait(sending, timeout=_POLL_SECONDS)

    async def _attempt(self, delivery: Row) -> None:
        event = EventBody.of(delivery.type, delivery.created_at, delivery.user_id, delivery.ids)
        error = await self._sender.send(self._http, delivery.id, event)
        if status := await self._queue.record(delivery, error):
            _ATTEMPTS.labels(self._name, status).inc()
        if error:
            log.warning("webhook_failed", webhook=self._name, id=delivery.id, cause=error, status=status)
