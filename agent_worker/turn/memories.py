"""Chooses the memories that an agent's model requests carry."""

from itertools import accumulate

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.turn.claim import Claim
from agent_worker.turn.steps import TurnRows
from shared.memories import Fact, standing
from shared.memory_budget import budget_for
from shared.settings.models import ModelSettings
from shared.text import estimate_tokens

# Of what a model's context window has for history.
_LARGEST_SHARE = 1 / 3


async def memories_for(claim: Claim, rows: TurnRows, model: ModelSettings, most: int) -> list[Fact]:
    """Returns the user's newest memories that fit the model, oldest first.

    Restoring messages can leave a user with more than `most`.
    """

    async def read(conn: AsyncConnection) -> list[Fact]:
        own = standing(claim.user_id).c
        newest = select(own.id, own.text).order_by(own.created_at.desc(), own.id.desc()).limit(most)
        return [Fact(*row) for row in await conn.execute(newest)]

    if claim.memories is None:
        # An agent without memories has handed the turn over.
        claim.memories = await rows.unfenced(read)
    newest, room = claim.memories[:most], budget_for(model, None) * _LARGEST_SHARE
    totals = accumulate(estimate_tokens(each.line) for each in newest)
    return [each for each, total in zip(newest, totals, strict=True) if total <= room][::-1]
