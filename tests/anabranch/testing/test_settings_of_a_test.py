"""What the test kit keeps of a team's settings, and what it replaces."""

import pytest

from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.settings import settings_for_a_test
from shared.errors import StartupError
from shared.plugins.api import Call as PluginCall

MODEL_URL = "http://127.0.0.1:1/v1"
RECEIVER = {"url": "http://127.0.0.1:1/hook", "secret": "whsec_test"}
PM = {"spec": "pm.json", "base_url": "https://pm.example"}


def settings_from(file, **overrides):
    return settings_for_a_test(file, overrides, {"openai_base_url": MODEL_URL}, RECEIVER)


def test_nothing_that_names_production_is_left(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "production")
    monkeypatch.setenv("ANABRANCH_SYSTEM_PROMPT", "production")
    url = "https://production.example"
    claude = {"base_url": url, "api": "anthropic", "api_key": "${ANTHROPIC_API_KEY}", "headers": {"x": url}}
    file = dict.fromkeys(["qdrant_url", "indexer_url", "embedding_url", "rerank_url", "jwks_url"], url) | {
        "database_url": "postgresql://production/db",
        "redis_url": "redis://production",
        "events_url": "redis://production",
        "data_dir": "/production",
        "openai_base_url": url,
        "org_model_urls": [url],
        "tavily_api_key": "production",
        "jwt_secret": "production",
        "webhooks": {"app": {"url": url, "secret": "${UNSET}", "events": ["turn.done"]}},
        "models": {"claude": claude | {"fallbacks": ["gpt-5"], "context_window": 9000}, "gpt-5": {}},
    }

    settings = settings_from(file)

    assert "production" not in str(settings.model_dump())
    assert settings.jwt_secret.get_secret_value() != "production" and settings.tavily_api_key is None
    models = settings.model_catalogue()
    assert {(each.base_url, each.api, each.api_key) for each in models.values()} == {
        (MODEL_URL, "chat", settings.openai_api_key)
    }
    assert (models["claude"].context_window, models["claude"].fallbacks) == (9000, ["gpt-5"])
    assert (settings.webhooks["app"].url, settings.webhooks["app"].types) == (RECEIVER["url"], {"turn.done"})


@pytest.mark.parametrize(
    ("file", "name"), [({}, "scripted"), ({"model": "offline"}, "scripted"), ({"model": "big"}, "big")]
)
def test_the_default_model_is_scripted_under_any_name(file, name):
    assert {name: each.base_url for name, each in settings_from(file).model_catalogue().items()} == {
        name: MODEL_URL
    }


def test_overrides_are_merged_table_by_table():
    file = {"agents": {"desk": {"prompt": "Be brief.", "tools": ["*"]}}, "openapi": {"pm": PM}}
    staging = {"pm": {"base_url": "https://staging.example"}}

    settings = settings_from(file, agents={"desk": {"tools": ["current_time"]}}, openapi=staging)

    assert (settings.agents["desk"].prompt, settings.agents["desk"].tools) == ("Be brief.", ["current_time"])
    assert (settings.openapi["pm"].spec, settings.openapi["pm"].base_url) == (
        "pm.json",
        "https://staging.example",
    )


@pytest.mark.parametrize("override", [None, {"pm": None}])
def test_none_removes_a_table(override):
    assert settings_from({"openapi": {"pm": PM}}, openapi=override).openapi == {}


@pytest.mark.parametrize("url", ["http://localhost:1/mcp", "http://127.0.0.1:1/mcp", "http://[::1]:1/mcp"])
def test_a_tool_server_on_this_machine_is_kept(url):
    assert settings_from({"mcp_servers": {"crm": {"url": url}}}).mcp_servers["crm"].url == url


@pytest.mark.parametrize(
    ("file", "overrides", "problem"),
    [
        ({"openapi": {"pm": PM}}, {}, "`openapi.pm.base_url` .* is not on this machine"),
        ({"mcp_servers": {"crm": {"url": "http://192.0.2.1"}}}, {}, "`mcp_servers.crm.url` .* is not on"),
        ({"mcp_servers": {"crm": {"command": "crm", "env": {"KEY": "${CRM_KEY}"}}}}, {}, "variable CRM_KEY"),
        ({}, {"database_url": "postgresql://mine/db"}, "cannot set database_url"),
        ({"jwt_secrte": "x"}, {}, "`jwt_secrte` in the settings file is not a setting"),
        ({"models": {"big": {"base_ulr": "x"}}}, {}, "`models.big.base_ulr`"),
    ],
)
def test_a_mistake_is_named(file, overrides, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("CRM_KEY=real")

    with pytest.raises(StartupError, match=problem):
        settings_from(file, **overrides)


def test_a_wrong_step_is_refused_as_it_is_scripted():
    model = ScriptedModel()

    with pytest.raises(TypeError, match=r"plugins\.api\.Call is no step"):
        model.script("Fine.", PluginCall("refund", {}))
    assert model.unused == []
