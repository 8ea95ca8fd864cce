"""Finds the agent that has a turn, at the version that the turn has pinned."""

from fnmatch import fnmatchcase

from agent_worker.providers.model import ModelError
from agent_worker.turn.claim import Claim
from agent_worker.turn.recorder import TurnRecorder
from shared.catalogue import Catalogue, Catalogues
from shared.owners import org_of
from shared.settings.named_agents import AgentProfile
from shared.turns.delegation import DELEGATE_PREFIX
from shared.turns.handoffs import HANDOFF_PREFIX


async def current_agent(
    catalogues: Catalogues, claim: Claim, recorder: TurnRecorder, names: list[str]
) -> tuple[Catalogue, AgentProfile]:
    """Returns the organisation's catalogue and the profile of the last of `names`, the turn's agents so far.

    An agent that has just been handed the turn is pinned at the version that is published now.
    """

    async def find() -> tuple[Catalogue, AgentProfile | None]:
        org = org_of(claim.user_id)
        if claim.attempt == len(names) == 1:
            catalogue = await catalogues.at(org, claim.spec.catalogue_revision)
        else:
            catalogue = await catalogues.current(org)
        profile = await catalogues.pinned(catalogue, recorder.pins[-1]) if recorder.pins else None
        for name in names[len(recorder.pins) :]:
            # The first agent has no pin if release 0.2.0 accepted the turn.
            choices = list(catalogue.agents.values())
            if recorder.pins:
                choices = catalogue.handoff_targets(profile) if profile else []
            if (profile := next((each for each in choices if each.name == name), None)) is None:
                break
            await recorder.add_pin(profile.pin)
        return catalogue, profile

    catalogue, profile = await recorder.rows.retrying(find)
    if profile is None or profile.name != names[-1] or not profile.models:
        message = (
            f"The agent {names[-1]} cannot be used: it, its base or its models were removed, "
            "or this worker has other settings than the gateway."
        )
        raise ModelError("unknown_agent", message, retryable=False)
    return catalogue, profile


def approvals_of(
    agent: AgentProfile, handoffs: list[AgentProfile], delegates: list[AgentProfile]
) -> list[str]:
    """Returns the agent's `ask_before`, in which a tool for a base stands for all that are based on it."""
    return agent.ask_before + [
        prefix + target.name
        for prefix, targets in ((HANDOFF_PREFIX, handoffs), (DELEGATE_PREFIX, delegates))
        for target in targets
        if any(fnmatchcase(prefix + name, each) for name in target.chain for each in agent.ask_before)
    ]
