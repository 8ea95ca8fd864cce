"""Checks that a version of an organisation's agent can be used, and is within its base."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from shared.catalogue import Catalogue
from shared.catalogue.bounds import Definition, excesses, has_wildcard, may_delegate, may_hand_off
from shared.catalogue.store import StoredVersion
from shared.errors import Invalid, TooLarge
from shared.settings import Settings
from shared.settings.named_agents import AgentProfile
from shared.sizes import check_json_size
from shared.tool_patterns import PATTERN_KEYS, unmatched

# Every service compares an agent's lists with its base's, so one organisation must not make that slow.
_MAX_ITEMS, _MAX_WILDCARDS, _MAX_ITEM_LENGTH = 128, 16, 256


class BeyondBase(Invalid):
    """The agent would reach more than its base allows. The message lists up to five of the differences."""

    def __init__(self, differences: list[str]) -> None:
        super().__init__("beyond_base", " ".join(differences[:5]))


def check_definition(definition: Definition, settings: Settings) -> None:
    """Refuses what is wrong with a definition whatever its base."""
    if "orgs" in definition:
        raise Invalid("invalid_request", "Leave out `orgs`: this agent is seen by its organisation alone.")
    check_json_size("An agent", definition, settings, "max_agent_bytes")
    for key, items in definition.items():
        if isinstance(items, list) and (
            len(items) > _MAX_ITEMS
            or sum(map(has_wildcard, items)) > _MAX_WILDCARDS
            or any(len(item) > _MAX_ITEM_LENGTH for item in items)
        ):
            message = (
                f"`{key}` may have {_MAX_ITEMS} items of up to {_MAX_ITEM_LENGTH} characters, "
                f"and {_MAX_WILDCARDS} of them may have wildcards. Send less."
            )
            raise TooLarge("too_large", message)


def check_version(catalogue: Catalogue, stored: StoredVersion, settings: Settings) -> None:
    """Raises `Invalid` unless the version could be published in this catalogue."""
    agent, definition = catalogue.profile_of(stored), stored.definition
    if agent is None or agent.base is None:
        others = ", ".join(name for name in catalogue.agents if name != stored.name)
        message = (
            f"`base`: {definition['base']} is no agent that {stored.name} can be based on. "
            f"Choose one that is not itself based on {stored.name}, from: {others}."
        )
        raise Invalid("invalid_base", message)
    if max(_bases_of_dependants(catalogue, agent)) > settings.max_agent_bases:
        message = (
            f"An agent may have a chain of at most {settings.max_agent_bases} bases. Choose a nearer one."
        )
        raise Invalid("invalid_base", message, setting="ANABRANCH_MAX_AGENT_BASES")
    if beyond := [
        *excesses(agent.base, definition, catalogue.own_models),
        *_wide_handoffs(catalogue, agent, stored),
        *_wide_delegates(catalogue, agent, stored),
    ]:
        raise BeyondBase(beyond)
    for key in PATTERN_KEYS:
        if problem := unmatched(key, definition.get(key, ()), catalogue.agents, settings):
            raise Invalid("invalid_request", f"`{key}`: {problem}")
    if (model := definition.get("model")) and model not in agent.models:
        raise Invalid("invalid_request", f"`model`: {model} is not one of `models`.")
    if definition.get("search_first") and not any(fnmatchcase("search_notes", each) for each in agent.tools):
        raise Invalid("invalid_request", "`search_first` needs search_notes among the agent's tools.")


def _bases_of_dependants(catalogue: Catalogue, agent: AgentProfile) -> Iterator[int]:
    """Yields how many bases the agent has, and how many each that is based on it would have."""
    yield (own := len(agent.chain) - 1)
    for other in catalogue.agents.values():
        if agent.name in other.chain:
            yield other.chain.index(agent.name) + own


def _wide_handoffs(catalogue: Catalogue, agent: AgentProfile, stored: StoredVersion) -> Iterator[str]:
    for name in stored.definition.get("handoffs", ()):
        if name == agent.name or name not in catalogue.agents:
            yield f"`handoffs`: {name} is no other published agent."
        elif not may_hand_off(agent, catalogue.agents[name]):
            yield (
                f"`handoffs`: {name} is beyond the base agent {agent.chain[1]}. It must be based on that, "
                "or on an agent to which that hands off."
            )


def _wide_delegates(catalogue: Catalogue, agent: AgentProfile, stored: StoredVersion) -> Iterator[str]:
    for name in stored.definition.get("delegates", ()):
        if name not in catalogue.agents:
            yield f"`delegates`: {name} is no published agent."
        elif not may_delegate(agent, catalogue.agents[name]):
            yield (
                f"`delegates`: {name} is beyond the base agent {agent.chain[1]}. It must be an agent "
                "to which that delegates, or be based on one."
            )
