import re
import tomllib

from deploy.settings_page import PAGE, TABLE, groups, with_current_tables
from shared.settings import Settings, variable_for
from tests.deploy.programs import ROOT

TEXT = PAGE.read_text(encoding="utf-8")


def test_the_tables_are_in_step_with_the_code():
    assert with_current_tables(TEXT) == TEXT, "Run `make settings-page`."


def test_every_setting_has_a_table_and_a_meaning():
    assert set(TABLE.findall(TEXT)) == set(groups())
    assert Settings.model_fields.keys() <= {name for each in groups().values() for name in each.model_fields}
    for group in groups().values():
        assert [name for name, field in group.model_fields.items() if not field.description] == []


def test_the_example_file_loads():
    (example,) = re.findall(r"```toml\n(.*?)```", TEXT, re.DOTALL)
    assert Settings.model_validate(tomllib.loads(example)).model_catalogue()["fast"].prices.cached == 0.03


def test_the_deployment_names_only_variables_that_exist():
    known = {variable_for(name) for name in Settings.model_fields}
    known |= {"ANABRANCH_CONFIG", "ANABRANCH_URL", "ANABRANCH_API_KEY"}
    for name in (".env.example", "docker-compose.yml", "deploy/Dockerfile", "docs/operating.md"):
        assert set(re.findall(r"ANABRANCH_\w+", (ROOT / name).read_text(encoding="utf-8"))) <= known
