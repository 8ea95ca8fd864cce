"""Makes a test's settings from a team's file, with all that would reach the outside world replaced."""

import ipaddress
import os
import secrets
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from shared.errors import StartupError
from shared.settings import Settings, explaining_errors
from shared.settings.agent import OFFLINE
from shared.settings.credentials import variables_in
from shared.settings.models import ModelSettings

# The settings with these prefixes name stores, providers, keys and the identity service.
_REPLACED = (
    *("database_url", "redis_url", "events_url", "qdrant_", "data_dir", "indexer_url"),
    *("openai_", "org_model_urls", "embedding_", "weak_similarity", "rerank_"),
    *("internal_token", "credentials_", "jwt_", "jwks_", "oidc_", "drain_seconds"),
)
# The other keys of a model say where it is, and how its provider departs from Chat Completions.
_KEPT_OF_A_MODEL = {
    *("id", "context_window", "max_output_tokens", "vision", "max_images", "tools"),
    *("fallbacks", "prices", "extra_body", "ignored_params", "orgs"),
}
# Each kind of tool server, and its keys that may hold a URL.
_URL_KEYS = {"mcp_servers": ["url"], "openapi": ["spec", "base_url"]}


def settings_for_a_test(
    file: Mapping[str, Any], overrides: Mapping[str, Any], own: Mapping[str, Any], webhook: Mapping[str, str]
) -> Settings:
    """Combines the file's values, the test's overrides, and the addresses of the test's `own` servers.

    `webhook` has the `url` and `secret` that stand in for each webhook's.
    """
    if taken := [name for name in overrides if _is_replaced(name)]:
        raise StartupError(f"`anabranch_settings` cannot set {', '.join(taken)}: the test kit has its own.")
    kept = {name: value for name, value in file.items() if not _is_replaced(name)}
    # Without a key, the agent is not offered `web_search`.
    kept.pop("tavily_api_key", None)
    if isinstance(webhooks := kept.get("webhooks"), dict):
        kept["webhooks"] = {name: _merged(each, webhook) for name, each in webhooks.items()}
    values = _merged({"model_retry_seconds": 0.01} | kept, overrides)
    if values.get("model") == OFFLINE or not (values.get("model") or values.get("models")):
        values["model"] = "scripted"
    with explaining_errors():
        settings = Settings(**values, **own, **_keys())
    _refuse_remote_tool_servers(values, overrides)
    _refuse_unset_variables(values)
    models = {
        name: ModelSettings(**model.model_dump(include=_KEPT_OF_A_MODEL))
        for name, model in settings.models.items()
    }
    return settings.model_copy(update={"models": models})


def _is_replaced(name: str) -> bool:
    # A misspelt name is kept, so that it is refused as it would be in production.
    return name in Settings.model_fields and name.startswith(_REPLACED)


def _keys() -> dict[str, Any]:
    names = ("internal_token", "credentials_key", "jwt_secret", "openai_api_key")
    # These are the claims that the Python client signs.
    claims = {"jwt_org_claim": "org", "jwt_groups_claim": "groups"}
    return {name: secrets.token_hex(24) for name in names} | claims | {"drain_seconds": 0}


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    merged = {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}
    # TOML has no null, so None can only be a test's wish to remove the key.
    return {key: value for key, value in merged.items() if value is not None}


def _refuse_remote_tool_servers(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    """Keeps a scripted call from reaching a production server, unless the test itself names that server."""
    for kind, keys in _URL_KEYS.items():
        for name, server in values.get(kind, {}).items():
            chosen = overrides.get(kind, {}).get(name, {})
            for key in keys:
                if key not in chosen and _is_remote(server.get(key) or ""):
                    example = {kind: {name: {key: "http://127.0.0.1:9000"}}}
                    raise StartupError(
                        f"`{kind}.{name}.{key}` in the settings file is not on this machine. Name the server "
                        f"that tests may call: have a fixture `anabranch_settings` return {example}."
                    )


def _is_remote(url_or_file: str) -> bool:
    host = urlsplit(url_or_file).hostname
    try:
        return host not in (None, "localhost") and not ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return True


def _refuse_unset_variables(values: Mapping[str, Any]) -> None:
    """Keeps a `${NAME}` from being filled in from `.env`, which has the developer's real keys."""
    for kind in (*_URL_KEYS, "webhooks"):
        for name, table in values.get(kind, {}).items():
            for variable in _variables_of(table):
                if not os.environ.get(variable):
                    raise StartupError(
                        f"`{kind}.{name}` needs the variable {variable}, and tests do not read .env. "
                        "Set it in the environment, or replace the value in a fixture `anabranch_settings`."
                    )


def _variables_of(table: Mapping[str, Any]) -> Iterator[str]:
    for text in (table.get("secret"), *table.get("headers", {}).values(), *table.get("env", {}).values()):
        if isinstance(text, str):
            yield from variables_in(text)
