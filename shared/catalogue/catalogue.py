"""Builds the profiles of one organisation's agents from the settings file and from stored versions."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from uuid import UUID

from shared.catalogue.bounds import may_delegate, may_hand_off, narrowed
from shared.catalogue.store import StoredVersion
from shared.errors import NotFound
from shared.settings.models import ModelSettings
from shared.settings.named_agents import AgentPin, AgentProfile
from shared.text import estimate_tokens

# An agent of this process's settings file, and its stored version.
FileAgent = tuple[AgentProfile, StoredVersion]


class Catalogue:
    """The agents and models that one organisation's users may name, at one revision. It never changes."""

    def __init__(
        self,
        org: str | None,
        revision: UUID | None,
        *,
        file_agents: Iterable[FileAgent],
        published: Mapping[str, StoredVersion],
        models: dict[str, ModelSettings],
        own_models: Collection[str],
    ) -> None:
        self.org, self.revision = org, revision
        # The default model comes first.
        self.models, self.own_models = models, own_models
        # The organisation's published versions, including any whose base is gone.
        self.published = published
        self._file = {
            profile.name: (self._with_models(profile, stored), stored)
            for profile, stored in file_agents
            if profile.is_open_to(org)
        }
        # An organisation's agent hides the file's agent of the same name. `default` comes first.
        self.agents: dict[str, AgentProfile] = {}
        for stored in (*(stored for _, stored in self._file.values()), *published.values()):
            if profile := self.profile_of(stored):
                self.agents[stored.name] = profile

    def agent(self, name: str) -> AgentProfile:
        if name not in self.agents:
            raise NotFound("agent")
        return self.agents[name]

    def operators_among(self, names: Iterable[str]) -> list[str]:
        """Returns the operator's models that the organisation may use. An own model of that name is none."""
        return [name for name in names if name in self.models and name not in self.own_models]

    def has_file_agent(self, name: str) -> bool:
        return name in self._file

    def handoff_targets(self, agent: AgentProfile) -> list[AgentProfile]:
        """Returns the published agents to which this one may hand off a turn."""
        listed = (self.agents[name] for name in dict.fromkeys(agent.handoffs) if name in self.agents)
        return [target for target in listed if may_hand_off(agent, target)]

    def delegate_targets(self, agent: AgentProfile) -> list[AgentProfile]:
        """Returns the published agents to which this one may give tasks."""
        listed = (self.agents[name] for name in dict.fromkeys(agent.delegates) if name in self.agents)
        return [target for target in listed if may_delegate(agent, target)]

    def profile_of(self, stored: StoredVersion) -> AgentProfile | None:
        """Returns a version's profile on its bases as they are published, or None if one of them is gone."""
        chain = [stored]
        while (last := chain[-1]).owner is not None:
            name = last.definition["base"]
            if name != last.name and name in self.published:
                if any(each.name == name for each in chain):
                    return None
                chain.append(self.published[name])
            elif name in self._file:
                chain.append(self._file[name][1])
            else:
                return None
        return self.profile_from(chain)

    def profile_from(self, chain: Sequence[StoredVersion]) -> AgentProfile | None:
        """Returns the profile of a version, which is followed in `chain` by those of its bases.

        The last is an agent of the settings file. The profile is kept within that agent as the file has it
        now, and is None if the organisation may no longer use it.
        """
        stored, bases = chain[0], chain[1:]
        if bases:
            if (base := self.profile_from(bases)) is None:
                return None
            handoffs = stored.definition.get("handoffs", base.handoffs)
            delegates = stored.definition.get("delegates", base.delegates)
            profile = replace(narrowed(base, stored.definition, self.own_models), base=base)
        elif stored.name in self._file:
            now, _ = self._file[stored.name]
            handoffs = [name for name in stored.definition["handoffs"] if name in now.handoffs]
            delegates = [name for name in stored.definition.get("delegates", ()) if name in now.delegates]
            profile = narrowed(now, stored.definition, ())
        else:
            return None
        profile = replace(
            profile, name=stored.name, prompt=_joined_prompt(chain), handoffs=handoffs, delegates=delegates
        )
        return replace(profile, pin=_pin_for(profile, chain))

    def _with_models(self, profile: AgentProfile, stored: StoredVersion) -> AgentProfile:
        if (listed := stored.definition["models"]) is None:
            return replace(profile, models=list(self.models))
        return replace(profile, models=self.operators_among(listed))


def _joined_prompt(chain: Sequence[StoredVersion]) -> str | None:
    """Returns the whole prompt of the first version in `chain`: each agent's follows that of its base."""
    return "\n\n".join(filter(None, (each.definition.get("prompt") for each in reversed(chain)))) or None


def _pin_for(profile: AgentProfile, chain: Sequence[StoredVersion]) -> AgentPin:
    *own, root = chain
    offered = zlib.crc32(repr((profile.tools, profile.handoffs, profile.delegates)).encode())
    return AgentPin(
        agent=profile.name,
        version=chain[0].version,
        source="org" if own else "file",
        ids=tuple(each.id for each in chain),
        preamble_key=f"{root.name}:{offered:x}" if own else root.name,
        added_tokens=estimate_tokens(_joined_prompt(own) or ""),
        remembers="remember" in profile.tools,
    )
