"""Shares a worker's slots for jobs between tenants, so that one's backlog does not hold up another's job."""

from collections import Counter, deque
from uuid import UUID

from sqlalchemy import ARRAY, Select, Text, all_, func, literal

from shared.db.owner_columns import tenant_in
from shared.db.tables import jobs
from shared.owners import tenant_of

_MOST_REMEMBERED_TENANTS = 1000


class Slots:
    def __init__(self, count: int) -> None:
        # A job may run for hours, so one slot is kept from a tenant even if no other wants it yet.
        self._count, self._per_tenant = count, max(count - 1, 1)
        self._held: Counter[str] = Counter()
        # The tenants that were lately given a slot, the latest last.
        self._served: deque[str] = deque(maxlen=_MOST_REMEMBERED_TENANTS)

    @property
    def are_full(self) -> bool:
        return self._held.total() >= self._count

    def next_of(self, due: Select[UUID]) -> Select[UUID]:
        """Narrows a query of jobs to the oldest of the tenant that was served longest ago and has room."""
        tenant = tenant_in(jobs.c.user_id)
        without_room = [each for each, held in self._held.items() if held >= self._per_tenant]
        served = func.array_position(literal(list(self._served), ARRAY(Text)), tenant)
        due = due.where(tenant != all_(literal(without_room, ARRAY(Text))))
        return due.order_by(served.nulls_first(), jobs.c.created_at).limit(1)

    def take(self, user_id: str) -> None:
        tenant = tenant_of(user_id)
        self._held[tenant] += 1
        if tenant in self._served:
            self._served.remove(tenant)
        self._served.append(tenant)

    def release(self, user_id: str) -> None:
        self._held -= Counter([tenant_of(user_id)])
