import os

import pytest

from shared.errors import StartupError
from shared.settings import load_settings
from shared.settings.credentials import keys_among, without_keys


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("ANABRANCH_", "OPENAI_", "TAVILY_")):
            monkeypatch.delenv(name)

    def load(toml=None, dotenv=None, **environment):
        for name, content in (("anabranch.toml", toml), (".env", dotenv)):
            if content is not None:
                (tmp_path / name).write_text(content, encoding="utf-8", newline="")
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return load_settings()

    return load


def test_the_environment_wins_over_dotenv_and_that_over_the_file(load):
    settings = load(
        toml="max_rounds = 1\nbin_days = 1\nworker_turns = 1\n",
        dotenv="ANABRANCH_MAX_ROUNDS=2\nANABRANCH_BIN_DAYS=2\nSOMEONE_ELSES=1\n",
        ANABRANCH_MAX_ROUNDS="3",
        ANABRANCH_WORKER_TURNS="",
        ANABRANCH_GATEWAY_PORT="tcp://10.0.0.1:8000",
        ANABRANCH_INDEXER_PORT="tcp://10.0.0.2:8002",
    )
    assert (settings.max_rounds, settings.bin_days, settings.worker_turns) == (3, 2, 1)


def test_files_saved_on_windows_are_read(load):
    settings = load(toml='\ufeffsystem_prompt = "简短"\r\n', dotenv="\ufeffANABRANCH_MAX_ROUNDS=5\r\n")
    assert (settings.system_prompt, settings.max_rounds) == ("简短", 5)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"ANABRANCH_MAX_ROUNDS": "many"}, "ANABRANCH_MAX_ROUNDS"),
        ({"ANABRANCH_MAX_ROUND": "3"}, "Did you mean ANABRANCH_MAX_ROUNDS"),
        ({"ANABRANCH_DATABASE_URL": "mysql://root:hunter2@db/x"}, "ANABRANCH_DATABASE_URL"),
        ({"ANABRANCH_JWKS_URL": "https://idp.example/jwks"}, "ANABRANCH_JWT_AUDIENCE"),
        ({"ANABRANCH_CONFIG": "missing.toml"}, "missing.toml"),
        ({"toml": 'jwt_secrett = "hunter2"'}, "jwt_secrett"),
        ({"toml": "max_rounds = "}, "line 1|end of document"),
    ],
)
def test_a_wrong_setting_stops_the_start_with_its_name_and_without_its_value(load, given, named):
    with pytest.raises(StartupError, match=named) as caught:
        load(**given)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("value", "repeated", "shown"),
    [
        ("Bearer sk-0123456789", "bad key sk-0123456789", "bad key [key]"),
        ("id=abcdef0123456789; theme=dark", "no session abcdef0123456789", "no session [key]"),
        ("my dog has fleas", "wrong: my dog has fleas", "wrong: [key]"),
    ],
)
def test_a_key_is_masked_whole_or_in_part(value, repeated, shown):
    assert without_keys(repeated, keys_among({"X-Auth": value})) == shown


def test_only_a_settings_own_variable_sets_it(load):
    settings = load(
        toml='model = "a"\nopenai_api_key = "from-the-file"\nbin_days = 4\n',
        dotenv="OPENAI_API_KEY=from-dotenv\nANABRANCH_CORS_ORIGINS=http://a, http://b\nANABRANCH_BIN_DAYS=\nmodel=b",
        MODEL="c",
        model="d",
    )
    assert (settings.model, settings.bin_days) == ("a", 4)
    assert settings.openai_api_key.get_secret_value() == "from-dotenv"
    assert settings.cors_origins == ["http://a", "http://b"]
    assert "drain_seconds" not in settings.model_fields_set


def test_a_key_in_the_file_may_name_a_variable(load):
    headers = 'headers = { A = "Bearer ${CRM_A}", B = "${CRM_B}", C = "${CRM_UNSET}" }'
    settings = load(
        toml=f'[mcp_servers.crm]\nurl = "http://crm"\n{headers}', dotenv="CRM_A=1\nCRM_B=2", CRM_B="3"
    )
    values = [each.get_secret_value() for each in settings.mcp_servers["crm"].headers.values()]
    assert values == ["Bearer 1", "3", "${CRM_UNSET}"]
