"""The route that starts a replay: a job that runs an agent over past turns."""

from typing import Annotated
from uuid import UUID

from pydantic import Field
from sqlalchemy import insert, select

from gateway.bodies import JsonObject
from gateway.jobs import Job, add_job, show_job
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, api_router, org_in_reach, require_admin
from shared import audit
from shared.accepting.agents import named_agent
from shared.db.support_tables import replay_cases
from shared.db.tables import turns
from shared.db.user_lock import user_transaction
from shared.errors import Invalid, NotFound, TooLarge
from shared.jobs import Progress, ReplayOptions, announce_job
from shared.limits.quotas import choose_model, read_allowed_models, rules_json
from shared.owners import org_key
from shared.turns.support_access import is_open_to

router = api_router("support")


class ReplayPost(JsonObject):
    agent: str
    """The agent to run: a name, or `NAME@VERSION` for a draft or an older version."""
    model: str | None = None
    """One of that agent's models. Defaults to its own."""
    turns: Annotated[list[UUID], Field(min_length=1)]
    """The ids of turns that have ended, and that you may inspect."""


@router.post("/v1/replays", status_code=202)
async def start_replay(
    gateway: CurrentGateway, user: CurrentUser, body: ReplayPost, org: NamedOrg = None
) -> Job:
    """Starts running an agent over past turns. Poll the job, and then download its file. For admins.

    It changes no chat and no note, and runs no tool that has an effect. Its model calls are billed to you.

    The agent gets each chat as it was when the question was asked, with that day's date. Each of its tool
    calls has one of three `result`s:

    - `recorded`: the old turn made a call with the same name and arguments, and the model gets its result.
      The record of a call that has an effect is used only once.
    - `live`: the call is new and only reads. It runs as you, so it reaches the organisation's notes and not
      the member's own.
    - `none`: the call is new and has an effect, needs approval or is the client's. The case ends as
      `stopped`, with the error `no_recorded_result`.

    A turn's `credentials` are not kept, so tools that need them give only recorded results. Hooks run on the
    new calls, results and replies, with you as their user; the stored chat and the recorded results pass no
    hook again. Once one of your budgets is spent, the remaining cases fail. If the worker dies, another goes
    on with the turns that have no result yet.

    The file is JSON Lines, with `turn_id`, `question`, `error`, `old` and `new` for each turn. The last two
    have `status`, `agent`, `agent_version`, `model`, `answer`, `tool_calls`, `usage`, `cost` and `time_ms`,
    which counts model calls alone. The file lacks the turns that have since been deleted or unshared, and all
    turns of a chat from which something was purged.
    """
    require_admin(user, "replay turns")
    org, settings = org_in_reach(user, org), gateway.settings
    if len(body.turns) > settings.max_replay_turns:
        message = f"A replay may have {settings.max_replay_turns:,} turns."
        raise TooLarge("too_many_turns", message, setting="ANABRANCH_MAX_REPLAY_TURNS")
    catalogue = await gateway.catalogues.current(org)
    profile = await named_agent(gateway.catalogues, catalogue, user, body.agent)
    turn_ids = list(dict.fromkeys(body.turns))
    if body.model and body.model not in profile.models:
        raise Invalid("unknown_model", f"This agent's models are: {', '.join(profile.models)}.")

    async with user_transaction(gateway.db, user.id) as conn:
        ended = select(turns.c.id).where(turns.c.org == org, turns.c.answer_id.is_not(None))
        wanted = ended.where(turns.c.id.in_(turn_ids), is_open_to(user.id, org))
        # The lock keeps a turn from being erased before its case refers to it.
        found = set(await conn.scalars(wanted.with_for_update(read=True, key_share=True, of=turns)))
        if missing := [place for place, turn_id in enumerate(body.turns) if turn_id not in found]:
            raise NotFound(f"turn that has ended and is open to you: see `turns[{missing[0]}]`")
        allowed = await read_allowed_models(conn, user.id, rules_json(settings))
        options = ReplayOptions(
            org=org,
            reader=user.id if org == user.org or org is None else org_key(org),
            spec={
                "agent": profile.name,
                "pins": [profile.pin],
                "model": choose_model(
                    [body.model] if body.model else [profile.model, *profile.models], allowed
                ),
                "allowed_models": allowed,
                "groups": user.groups,
            },
        )
        progress = Progress(total=len(turn_ids))
        job = await add_job(
            conn, user, settings, kind="replay", status="queued", options=options, progress=progress
        )
        cases = [
            {"job_id": job.id, "position": place, "turn_id": each} for place, each in enumerate(turn_ids)
        ]
        await conn.execute(insert(replay_cases), cases)
        await audit.record(conn, user.id, "replay.create", job.id, org=org)
    await announce_job(gateway.backends.redis.connection_pool)
    return show_job(job)
