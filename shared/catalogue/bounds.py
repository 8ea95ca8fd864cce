"""The rules that keep an agent within its base.

They are applied twice. A definition that asks for more than its base allows is refused when it is stored, and
whenever a profile is built it is cut to what the base allows by then.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from shared.settings.named_agents import MEMORY_TOOLS, AgentProfile

Definition = Mapping[str, Any]
# Returns those items of the first list, such as patterns or folders, that the second list includes in full.
_Within = Callable[[list[str], list[str]], list[str]]


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def _patterns_within(patterns: list[str], bounds: list[str]) -> list[str]:
    equal, wide = {*bounds, "none"}, list(filter(has_wildcard, bounds))
    return [each for each in patterns if each in equal or any(_covers(bound, each) for bound in wide)]


def _covers(wide: str, narrow: str) -> bool:
    """Returns True only if every name that matches `narrow` also matches `wide`. In doubt it is False."""
    if narrow in MEMORY_TOOLS:
        return False
    # Matching a pattern as if it were a name is sound if only a `*` can take up its wildcards.
    is_comparable = "[" not in wide + narrow and "?" not in wide
    return wide == "*" or ((is_comparable or not has_wildcard(narrow)) and fnmatchcase(narrow, wide))


def _folders_within(folders: list[str], bounds: list[str]) -> list[str]:
    prefixes = tuple(bounds)
    return [each for each in folders if each.startswith(prefixes)]


# The keys whose lists an agent may only narrow. A base's None allows everything.
_NARROWED: dict[str, _Within] = {
    "tools": _patterns_within,
    "run_unasked": _patterns_within,
    "notes": _folders_within,
}
# The keys that an agent may set freely, since they give it nothing that its base lacks.
_FREE = ("description", "search_first")


def narrowed(base: AgentProfile, definition: Definition, own_models: Collection[str]) -> AgentProfile:
    """Returns `base` with the definition's values, as far as they are within it.

    The name, the prompt, the handoffs and the delegates stay the base's.
    """
    changes = {key: definition[key] for key in _FREE if definition.get(key) is not None}
    for key, within in _NARROWED.items():
        if (wanted := definition.get(key)) is not None:
            changes[key] = _common(getattr(base, key), wanted, within)
    models = [name for name in _wanted_models(base, definition) if name in base.models or name in own_models]
    return replace(
        base,
        **changes,
        ask_before=list(dict.fromkeys([*base.ask_before, *(definition.get("ask_before") or ())])),
        models=models,
        model=next((name for name in (definition.get("model"), base.model, *models) if name in models), ""),
    )


def excesses(base: AgentProfile, definition: Definition, own_models: Collection[str]) -> Iterator[str]:
    """Yields a sentence for each thing that the definition asks for and the base does not allow."""
    for key, within in _NARROWED.items():
        if (allowed := getattr(base, key)) is not None and (wanted := definition.get(key)):
            for item in sorted(set(wanted) - set(within(wanted, allowed))):
                yield _beyond(key, item, base, allowed)
    allowed_models = list(dict.fromkeys([*base.models, *own_models]))
    for name in _wanted_models(base, definition):
        if name not in allowed_models:
            yield _beyond("models" if definition.get("models") else "model", name, base, allowed_models)


def may_hand_off(agent: AgentProfile, target: AgentProfile) -> bool:
    """Tells whether `agent` lists `target` among its handoffs, and reaches nothing beyond its base by it.

    The target must be the base or an agent to which the base may hand off, or be based on one of those.
    """
    if target.name not in agent.handoffs or target.name == agent.name:
        return False
    if (base := agent.base) is None:
        # An organisation's agent may have the name that the operator listed, and another base.
        return target.chain[-1] in agent.handoffs
    return any(each.chain == base.chain or may_hand_off(base, each) for each in target.lineage)


def may_delegate(agent: AgentProfile, target: AgentProfile) -> bool:
    """Tells whether `agent` lists `target` among its delegates, and reaches nothing beyond its base by it.

    The target must be an agent to which the base may delegate, or be based on one.
    """
    if target.name not in agent.delegates:
        return False
    if (base := agent.base) is None:
        return target.chain[-1] in agent.delegates
    return any(may_delegate(base, each) for each in target.lineage)


def _wanted_models(base: AgentProfile, definition: Definition) -> list[str]:
    default = [definition["model"]] if definition.get("model") else []
    return list(dict.fromkeys(definition.get("models") or [*base.models, *default]))


def _common(allowed: list[str] | None, wanted: list[str], within: _Within) -> list[str]:
    """Returns the items of either list that the other covers. Two that only overlap are both dropped."""
    if allowed is None:
        return wanted
    return list(dict.fromkeys([*within(wanted, allowed), *within(allowed, wanted)]))


def _beyond(key: str, item: str, base: AgentProfile, allowed: list[str]) -> str:
    return (
        f"`{key}`: {item} is beyond the base agent {base.name}, which allows: {', '.join(allowed) or 'none'}."
    )
