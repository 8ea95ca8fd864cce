"""The `slim` image has every package that a gateway, a worker or the migration imports."""

import sys
import tomllib
from importlib.metadata import packages_distributions, requires

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.programs import DEPLOY, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEPENDENCIES = [Requirement(line) for line in PROJECT["project"]["dependencies"]]
PACKAGES = [
    path.rpartition("/")[2] for path in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
]
EXCLUDED = {line for line in (DEPLOY / "slim-excludes.txt").read_text().splitlines() if line[:1].isalpha()}
# These run only from a full install: the indexer, the installer of local servers, and the test kit.
FULL_ONLY = ("indexer.", "anabranch.local.conda.", "anabranch.testing.", "anabranch.pytest_plugin.")


def with_their_dependencies(requirements):
    """Names the distributions that installing these requirements brings."""
    seen, waiting = set(), [(each, "") for each in requirements]
    while waiting:
        requirement, asked_with = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": asked_with}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [(Requirement(line), extra) for line in requires(name) or []]
    return {name for name, _ in seen}


@pytest.fixture(scope="module")
def slim():
    return with_their_dependencies(each for each in DEPENDENCIES if each.name not in EXCLUDED)


@pytest.fixture(scope="module")
def imports():
    """Each import of an outside package, also in a function: the module, and who provides the package."""
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    distributions = packages_distributions()
    return [
        (module, {canonicalize_name(name) for name in distributions[package]})
        for package in graph.modules
        if package.partition(".")[0] not in {*PACKAGES, "anabranch_client", *sys.stdlib_module_names}
        for module in graph.find_modules_that_directly_import(package)
    ]


def is_full_only(module):
    return f"{module}.".startswith(FULL_ONLY)


def test_nothing_that_runs_in_the_slim_image_imports_what_it_lacks(slim, imports):
    assert [
        (module, names) for module, names in imports if not is_full_only(module) and not names & slim
    ] == []


def test_no_package_in_the_slim_image_needs_an_excluded_one(slim):
    assert slim & EXCLUDED == set()


def test_the_excluded_packages_are_the_dependencies_that_the_slim_image_has_no_use_for(imports):
    imported = {name for _, names in imports for name in names}
    used = {name for module, names in imports if not is_full_only(module) for name in names}
    unused = {each.name for each in DEPENDENCIES} & (imported - used)
    needed = with_their_dependencies(each for each in DEPENDENCIES if each.name not in unused)
    assert unused - needed == EXCLUDED
