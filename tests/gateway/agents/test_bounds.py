"""No definition, handoff, delegate or base takes an organisation's agent beyond its base.

The definitions are random and are not checked first, as if the operator had narrowed the bases since. What
an agent can do is found by trying concrete tools and paths, and not by the rules that are under test.
"""

import itertools
import random
from fnmatch import fnmatchcase

import pytest

from agent_worker.turn.agents import approvals_of
from shared.catalogue import Catalogue
from shared.catalogue.bounds import excesses
from shared.catalogue.store import StoredVersion, file_definition
from shared.settings import Settings

FILE_AGENTS, ORG_AGENTS = ["default", "a", "b", "c"], ["default", "a", "b", "x", "y", "z"]
MODELS, OWN_MODEL = ["m1", "m2", "m3"], "own"
TOOLS = ["read_note", "write_note", "list_notes", "crm__get", "crm__get_all", "crm__set", "crm__x", "pm__get"]
PATTERNS = [
    *TOOLS,
    "*",
    "*_note",
    "*_note*",
    "crm__*",
    "crm__?",
    "crm__?et",
    "crm__[gx]*",
    "crm__[!g]*",
    "*__get*",
    "none",
]
FOLDERS = ["a/", "a/b/", "ab/", "@org/", "@org/a/"]
PATHS = [f"{folder}note.md" for folder in ["", *FOLDERS]]


def some(rng, items, most=3):
    return rng.sample(items, rng.randint(1, min(most, len(items))))


def random_definition(rng, models, names):
    definition = {
        "tools": some(rng, PATTERNS),
        "run_unasked": some(rng, PATTERNS),
        "ask_before": some(
            rng,
            [*PATTERNS, *(prefix + name for name in FILE_AGENTS for prefix in ("transfer_to_", "ask_"))],
            2,
        ),
        "notes": some(rng, FOLDERS),
        "models": some(rng, models),
        "handoffs": some(rng, names, 5),
        "delegates": some(rng, names, 5),
    }
    return {key: value for key, value in definition.items() if rng.random() < 0.6}


def random_file(rng, ids):
    agents = {
        name: random_definition(rng, MODELS, [each for each in FILE_AGENTS if each != name])
        for name in FILE_AGENTS
    }
    settings = Settings(models={name: {} for name in MODELS}, agents=agents)
    return settings, [
        (profile, StoredVersion(next(ids), None, name, 1, file_definition(settings, profile)))
        for name, profile in settings.agent_catalogue().items()
    ]


def random_catalogue(rng, ids):
    settings, file_agents = random_file(rng, ids)
    published = {}
    for name in some(rng, ORG_AGENTS, 6):
        definition = random_definition(rng, [*MODELS, OWN_MODEL], ORG_AGENTS)
        definition["base"] = rng.choice([name, *FILE_AGENTS, *published])
        if rng.random() < 0.3:
            definition["model"] = rng.choice([*MODELS, OWN_MODEL])
        published[name] = StoredVersion(next(ids), "acme\x1f", name, 1, definition)
    models = settings.model_catalogue()
    catalogue = Catalogue(
        "acme",
        None,
        file_agents=file_agents,
        published=published,
        models=models | {OWN_MODEL: models["m1"]},
        own_models={OWN_MODEL},
    )
    return catalogue, settings.agent_catalogue(), [*published.values(), *(each for _, each in file_agents)]


def matches(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def powers(agent):
    """Gives all that the agent can do itself."""
    unasked = [tool for tool in TOOLS if not matches(tool, agent.ask_before)]
    return {
        *(("tool", tool) for tool in TOOLS if matches(tool, agent.tools)),
        *(("not asked by rule", tool) for tool in unasked),
        *(("not asked at all", tool) for tool in unasked if matches(tool, agent.run_unasked)),
        *(("path", path) for path in PATHS if agent.notes is None or path.startswith(tuple(agent.notes))),
        *(("model", model) for model in (agent.model, *agent.models) if model not in ("", OWN_MODEL)),
    }


def reached(start, targets_of, *, unasked):
    """Gives the agents that a turn can get to by handoffs, or only by those that need no approval."""
    found = [start]
    for agent in found:
        targets = targets_of(agent)
        asks = approvals_of(agent, targets, []) if unasked else []
        found += [
            each for each in targets if each not in found and not matches(f"transfer_to_{each.name}", asks)
        ]
    return found


@pytest.mark.parametrize("seed", range(4))
def test_no_agent_exceeds_its_base_or_what_the_operator_allows_now(seed):
    rng, ids, handoffs = random.Random(seed), itertools.count(), 0
    earlier_chains = []
    for _ in range(100):
        catalogue, file, versions = random_catalogue(rng, ids)
        # Turns that were pinned under other settings and other versions are still running.
        pinned = [catalogue.profile_from(chain) for chain in earlier_chains]
        for agent in [*catalogue.agents.values(), *pinned]:
            root = file[agent.chain[-1]]
            for narrow, wide in itertools.pairwise([*agent.lineage, root]):
                assert powers(narrow) <= powers(wide)
            for unasked in (False, True):
                allowed = reached(root, lambda each: [file[name] for name in each.handoffs], unasked=unasked)  # noqa: B023
                for target in reached(agent, catalogue.handoff_targets, unasked=unasked):
                    handoffs += target.pin.source == "org" and target is not agent
                    assert any(powers(target) <= powers(each) for each in allowed)
        for agent in catalogue.agents.values():
            if agent.base:
                allowed = reached(agent.base, catalogue.handoff_targets, unasked=False)
                for target in catalogue.handoff_targets(agent):
                    assert any(powers(target) <= powers(each) for each in allowed)
        by_id = {each.id: each for each in versions}
        earlier_chains = [[by_id[id_] for id_ in agent.pin.ids] for agent in catalogue.agents.values()]
    assert handoffs > 100


@pytest.mark.parametrize("seed", range(2))
def test_a_definition_that_is_accepted_gets_all_that_it_asks_for(seed):
    rng, ids, accepted = random.Random(seed), itertools.count(), 0
    for _ in range(150):
        catalogue, *_ = random_catalogue(rng, ids)
        for name, stored in catalogue.published.items():
            agent, asked = catalogue.profile_of(stored), stored.definition
            if agent and not any(excesses(agent.base, asked, {OWN_MODEL})):
                accepted += 1
                for key, tool in itertools.product(("tools", "run_unasked"), TOOLS):
                    wanted = asked.get(key, getattr(agent.base, key))
                    assert matches(tool, getattr(agent, key)) == matches(tool, wanted), name
                assert set(asked.get("models", ())) <= set(agent.models)
    assert accepted > 30


@pytest.mark.parametrize("seed", range(2))
def test_no_agent_delegates_to_more_than_its_base_or_asks_less_before_it(seed):
    def delegates(agent, targets, *, unasked):
        asks = approvals_of(agent, [], targets) if unasked else []
        return [each for each in targets if not matches(f"ask_{each.name}", asks)]

    rng, ids, checked = random.Random(seed), itertools.count(), 0
    earlier_chains = []
    for _ in range(100):
        catalogue, file, versions = random_catalogue(rng, ids)
        for agent in [*catalogue.agents.values(), *map(catalogue.profile_from, earlier_chains)]:
            root, targets = file[agent.chain[-1]], catalogue.delegate_targets(agent)
            for unasked in (False, True):
                allowed = delegates(root, [file[name] for name in root.delegates], unasked=unasked)
                for target in delegates(agent, targets, unasked=unasked):
                    checked += target.pin.source == agent.pin.source == "org"
                    assert any(powers(target) <= powers(each) for each in allowed)
        for agent in (each for each in catalogue.agents.values() if each.base):
            for target in catalogue.delegate_targets(agent):
                assert set(target.chain) & set(agent.base.delegates)
        by_id = {each.id: each for each in versions}
        earlier_chains = [[by_id[id_] for id_ in agent.pin.ids] for agent in catalogue.agents.values()]
    assert checked > 50
