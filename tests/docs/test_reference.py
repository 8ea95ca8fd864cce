"""The generated reference is current, and leaves nothing out."""

import re
import tomllib

import pytest

from docgen import FOLDER, ROOT
from docgen.pages import render_pages
from shared.settings import Settings, variable_for
from shared.settings.base import SettingsGroup
from shared.tool_patterns import ATTACHMENT_TOOL, BUILT_IN_NAMES, SEARCH_TOOL


@pytest.fixture(scope="module")
def pages():
    return render_pages()


def read_all(pattern):
    return "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob(pattern))


def test_the_pages_are_in_step_with_the_code(pages):
    stored = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    stale = sorted(name for name in stored.keys() | pages.keys() if stored.get(name) != pages.get(name))
    assert not stale, "Run `make reference`."


def test_no_section_is_empty(pages):
    # One would be if the docstring behind it had moved.
    for name, text in pages.items():
        prose = re.sub(r"```.*?```", "code", text, flags=re.DOTALL) + "\n# End"
        headings = re.findall(r"^(#+) (.*)\n\n(?=(#+) )", prose, re.MULTILINE)
        assert [title for level, title, following in headings if len(following) <= len(level)] == [], name


def test_every_route_is_described(pages):
    assert re.findall(r"^### (`[A-Z]+ /.*)\n\n[|-]", pages["api.md"], re.MULTILINE) == []


def test_every_setting_is_listed_with_a_meaning(pages):
    groups = [SettingsGroup]
    for group in groups:
        groups += [each for each in group.__subclasses__() if each.__module__.startswith("shared.")]
        for name, field in group.model_fields.items():
            assert field.description, name
            assert f"`{name}`" in pages["settings.md"] or f"`{variable_for(name)}`" in pages["settings.md"]


def test_the_example_settings_file_loads(pages):
    example = re.findall(r"```toml\n(.*?)```", pages["settings.md"], re.DOTALL)[0]
    assert Settings.model_validate(tomllib.loads(example)).model_catalogue()["fast"].prices.cached == 0.03


def test_the_deployment_and_the_manual_name_only_variables_that_exist():
    known = {variable_for(name) for name in Settings.model_fields}
    known |= {"ANABRANCH_CONFIG", "ANABRANCH_URL", "ANABRANCH_API_KEY", "ANABRANCH_CACHE_DIR"}
    for pattern in (".env.example", "docker-compose.yml", "deploy/Dockerfile", "docs/**/*.md"):
        assert set(re.findall(r"ANABRANCH_\w*[A-Z]\b", read_all(pattern))) - known == set(), pattern


def test_every_error_code_that_a_test_expects_is_listed(pages):
    expected = set(
        re.findall(r'(?:\["code"\] == |\(\b[45]\d\d, )"([a-z]+_[a-z_]+)"', read_all("tests/**/*.py"))
    )
    # This is the `type` of an error in OpenAI's shape, which a test also compares beside a status.
    expected.discard("server_error")
    assert len(expected) > 30
    assert {each for each in expected if f"| `{each}` |" not in pages["errors.md"]} == set()


def test_every_built_in_tool_is_listed(pages):
    listed = re.findall(r"^### `(\w+)`", pages["tools.md"], re.MULTILINE)
    assert sorted(listed) == sorted([*BUILT_IN_NAMES, ATTACHMENT_TOOL, SEARCH_TOOL])


def test_every_metric_of_the_dashboard_and_the_alerts_is_listed(pages):
    used = set(
        re.findall(r"anabranch_\w+", read_all("deploy/grafana/*.json") + read_all("deploy/*/alerts.yml"))
    )
    names = {re.sub("_(bucket|count|sum)$", "", each) for each in used}
    assert len(names) > 20
    assert {each for each in names if f"| `{each}` |" not in pages["metrics.md"]} == set()
