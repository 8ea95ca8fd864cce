import os
import re
import tomllib
from pathlib import Path

import pytest

from agent_worker.providers.catalogue import open_models
from shared.errors import StartupError
from shared.settings import Settings, load_settings

ROOT = Path(__file__).parents[3]
TWO_MODELS = """
[models.chat]
id = "deepseek-chat"
base_url = "https://api.deepseek.com/"
api_key = "${DEEPSEEK_API_KEY}"
[models.mini]
"""
LOCAL = """
[models.mini]
id = "Qwen3-8B"
base_url = "http://127.0.0.1:9100/v1"
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, **environment):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(os, "environ", environment)
        Path("anabranch.toml").write_text(text)
        return load_settings()

    return load


async def start(settings):
    async with open_models(settings) as models:
        return list(models)


def test_each_model_has_its_own_endpoint_key_and_rules(load):
    settings = load(TWO_MODELS, ANABRANCH_MODEL="mini", OPENAI_API_KEY="sk-one", DEEPSEEK_API_KEY="sk-two")
    assert [
        (model.id, model.base_url, model.api_key.get_secret_value(), model.provider)
        for model in settings.model_catalogue().values()
    ] == [
        ("mini", "https://api.openai.com/v1", "sk-one", "openai"),
        ("deepseek-chat", "https://api.deepseek.com", "sk-two", "deepseek"),
    ]
    assert "sk-" not in repr(settings)


async def test_only_a_worker_needs_the_keys(load):
    settings = load(TWO_MODELS)
    assert list(settings.model_catalogue()) == ["chat", "mini"]
    with pytest.raises(StartupError, match="The model chat needs the variable DEEPSEEK_API_KEY"):
        await start(settings)


@pytest.mark.parametrize(
    ("text", "environment", "message"),
    [
        ("", {}, "No model is set"),
        ("", {"ANABRANCH_MODEL": "gpt"}, "Set OPENAI_API_KEY"),
        (
            "",
            {"ANABRANCH_MODEL": "gpt", "OPENAI_API_KEY": "sk-…"},
            "beyond ASCII in its authorization header",
        ),
        ("", {"OPENAI_BASE_URL": "http://localhost:port/v1"}, "OPENAI_BASE_URL .* Port"),
        ("", {"OPENAI_BASE_URL": "http:///v1"}, "must name a host"),
        ("", {"OPENAI_BASE_URL": "https://me:pw@example.com/v1"}, "cannot hold a password"),
        ("", {"OPENAI_BASE_URL": "https://example.com/v1?api-version=1"}, "or a query"),
        ("[models.a]\nwindow = 1", {}, "`models.a.window` in the settings file is not a setting"),
        ("[agents.a]\nplugins = []", {}, "top-level `plugins`, move it above the first"),
        ("[models.gpt-4.1]", {}, r'\[models."gpt-4.1"\]'),
        ("[models.a]\nextra_body = {stream = false}", {}, "cannot set stream"),
        ("[models.a]\nignored_params = ['temprature']", {}, "models.a.ignored_params"),
        ("[models.a]\ncontext_window = 100\nmax_output_tokens = 100", {}, "less than `context_window`"),
        ("[models.a]\nfallbacks = ['b']", {}, "falls back on b, which is no other model"),
        (f"model = 'Mini'\n{LOCAL}", {"OPENAI_API_KEY": "sk-one"}, "Did you mean mini"),
        (LOCAL, {"ANABRANCH_MODEL": "mimi", "OPENAI_API_KEY": "sk-one"}, "Did you mean mini"),
        (LOCAL, {"ANABRANCH_MODEL": "qwen3-8b", "OPENAI_API_KEY": "sk-one"}, "Did you mean mini"),
        (f"{LOCAL}[models.a]\nfallbacks = ['Mini']", {}, "falls back on Mini"),
        ("[models.a]\napi = 'anthropic'", {}, "needs a `base_url`"),
        ("[models.a]\nbase_url = 'https://api.anthropic.com'", {}, "no key for Anthropic"),
        ("[mcp_servers.crm]", {}, "needs either `url` or `command`"),
    ],
)
async def test_a_wrong_setting_stops_the_start(load, text, environment, message):
    with pytest.raises(StartupError, match=message):
        await start(load(text, **environment))


@pytest.mark.parametrize("naming", ["model = 'Mini'", "models = ['Mini']"])
def test_an_agents_misspelt_model_stops_the_start(load, naming):
    with pytest.raises(StartupError, match="Mini is not one of mini"):
        load(f"{LOCAL}[agents.a]\n{naming}").agent_catalogue()


def test_the_default_may_be_a_model_of_its_own(load):
    assert list(load(LOCAL, ANABRANCH_MODEL="gpt-5").model_catalogue()) == ["gpt-5", "mini"]
    assert list(load(f"model = 'Mini'\n{LOCAL}[models.Mini]").model_catalogue()) == ["Mini", "mini"]


def test_a_pasted_url_may_name_the_route_too(load):
    settings = load("", ANABRANCH_MODEL="m", OPENAI_BASE_URL="https://example.com/v1/chat/completions")
    assert settings.model_catalogue()["m"].base_url == "https://example.com/v1"


def test_ollama_is_assumed_to_have_its_small_window():
    url = "http://localhost:11434/v1"
    settings = Settings(openai_base_url=url, models={"a": {}, "b": {"context_window": 32_000}})
    assert [model.context_window for model in settings.model_catalogue().values()] == [4096, 32_000]


def test_the_examples_are_valid_settings():
    pages = (ROOT / "docs/how-to").glob("*.md")
    docs = "".join(page.read_text() for page in pages)
    examples = [
        (ROOT / "anabranch.example.toml").read_text(),
        *re.findall("```toml\n(.*?)```", docs, re.DOTALL),
    ]
    assert len(examples) > 3
    for example in examples:
        assert Settings.model_validate(tomllib.loads(example)).model_fields_set
