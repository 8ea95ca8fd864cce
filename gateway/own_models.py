"""The routes by which an organisation adds models with keys of its own, and removes them."""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Path
from pydantic import AfterValidator, Field, SecretStr
from sqlalchemy import delete
from sqlalchemy.dialects.postgresql import insert

from gateway.bodies import JsonObject
from gateway.routing import CurrentGateway, CurrentUser, NamedOrg, administered_org, api_router
from gateway.state import Gateway
from shared import audit
from shared.catalogue.store import mark_changed, read_published
from shared.db.model_tables import org_models
from shared.errors import Conflict, Invalid, NotFound, TooLarge
from shared.org_models import URLS_SETTING, StoredModel, key_context, listed_prefix, read_org_models
from shared.outbox import emit_to_members
from shared.owners import org_key
from shared.settings import Settings
from shared.settings.agent import OFFLINE
from shared.settings.models import Api, BaseUrl, ModelDefinition, Prices
from shared.sizes import readable_size
from shared.text import to_json

router = api_router("models")

_Name = Annotated[str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]*$", max_length=64)]
# A shorter key would not be masked where a provider quotes it.
_KEY = re.compile(r"[\w.~+/=:-]{8,4096}", re.ASCII)
_HIGHEST_PRICE = 10**9


def _check_key(given: SecretStr) -> SecretStr:
    if not _KEY.fullmatch(key := given.get_secret_value().strip()):
        raise ValueError("must be 8 to 4,096 letters, digits and signs among . _ ~ + / = : -")
    return SecretStr(key)


def _check_prices(prices: Prices) -> Prices:
    if any(price > _HIGHEST_PRICE for price in prices.model_dump(exclude_none=True).values()):
        raise ValueError(f"a price is at most {_HIGHEST_PRICE:,}")
    return prices


class NewModel(ModelDefinition, JsonObject):
    """The keys of `[models.NAME]` in the settings file, without `headers` and `orgs`."""

    base_url: BaseUrl
    """Base URL of the provider's API. It must be one that the operator allows."""
    api_key: Annotated[SecretStr, AfterValidator(_check_key)] | None = Field(None, exclude=True)
    """The organisation's key, which is never returned. Leave it out to keep it, if `base_url` is the same."""
    context_window: int = Field(128_000, ge=1024, le=10_000_000)
    """Maximum number of tokens in a request and its reply together."""
    fallbacks: list[str] = Field(default_factory=list)
    """Others of the organisation's own models to try, in order, when this one is unavailable."""
    prices: Annotated[Prices, AfterValidator(_check_prices)] | None = None
    """Token prices used to compute costs. Without them, the model cannot be used under a cost budget."""


@dataclass(slots=True)
class OwnModel:
    name: str
    id: str | None
    base_url: str | None
    api: Api | None
    context_window: int


@router.put("/v1/models/{name}")
async def put_model(
    gateway: CurrentGateway, user: CurrentUser, name: _Name, body: NewModel, org: NamedOrg = None
) -> OwnModel:
    """Adds or replaces a model that the organisation calls with its own key. For admins.

    The body replaces the whole definition, and applies from the next turn. Gateways and workers need
    `ANABRANCH_CREDENTIALS_KEY`, which encrypts the key. Members can name the model with any agent that has no
    list of `models`, and the organisation's own agents can list it or make it their default.

    - `base_url` must have the scheme, host and port of an entry of `ANABRANCH_ORG_MODEL_URLS`, and a path at
      or below that entry's, without escapes or `..`. Workers check it again, and follow no redirect.
    - `${NAME}` in `api_key` is not filled in from the environment.
    - The name must not be that of one of the operator's models that the organisation may use.
    - Limits and budgets apply as to any model. The organisation's `prices` can add to what is spent, but
      never take from it.

    The provider's account receives all that the model is sent, including the operator's prompts and tool
    results. To leave these calls off a bill, group usage by `model_source`, which is `org` for them and
    `file` for the operator's models.
    """
    org = administered_org(user, org, "add a model")
    owner, definition = org_key(org), body.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    _check_definition(gateway.settings, body.base_url, to_json(definition))
    async with gateway.db.transaction() as conn:
        await mark_changed(conn, org)
        others = await read_org_models(conn, org)
        if (replaced := others.pop(name, None)) is None:
            _check_addition(gateway.settings, org, name, len(others))
        for wrong in (each for each in body.fallbacks if each not in others):
            message = f"`fallbacks`: {wrong[:200]} is no other model of your organisation's own."
            raise Invalid("unknown_model", message)
        key = _encrypted_key(gateway, body, key_context(owner, name, body.base_url), replaced)
        changes = {"definition": definition, "encrypted_key": key}
        row = insert(org_models).values(owner=owner, name=name, **changes)
        await conn.execute(row.on_conflict_do_update(index_elements=["owner", "name"], set_=changes))
        await audit.record(conn, user.id, "model.set", f"{name} {body.base_url}", org=org)
        await emit_to_members(conn, "account.changed", org)
    stored = StoredModel(owner, name, definition, key).settings()
    return OwnModel(name, stored.id, stored.base_url, stored.api, stored.context_window)


@router.delete("/v1/models/{name}", status_code=204)
async def delete_model(gateway: CurrentGateway, user: CurrentUser, name: _Name, org: NamedOrg = None) -> None:
    """Removes one of the organisation's models and its key, unless a published agent names it. For admins.

    Chats that used it go on with their agent's default model.
    """
    org = administered_org(user, org, "remove a model")
    async with gateway.db.transaction() as conn:
        await mark_changed(conn, org)
        if not (await conn.execute(delete(org_models).filter_by(owner=org_key(org), name=name))).rowcount:
            raise NotFound("model of your organisation's own")
        # Such an agent would otherwise go on with another provider, or vanish.
        for agent in (await read_published(conn, org)).values():
            if name in (agent.definition.get("model"), *(agent.definition.get("models") or ())):
                raise Conflict("model_in_use", f"The agent {agent.name} uses this model. Change that first.")
        await audit.record(conn, user.id, "model.delete", name, org=org)
        await emit_to_members(conn, "account.changed", org)


def _check_definition(settings: Settings, base_url: str, as_json: str) -> None:
    if len(as_json.encode()) > settings.max_org_model_bytes:
        message = f"A model's definition may have {readable_size(settings.max_org_model_bytes)}."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_ORG_MODEL_BYTES")
    if listed_prefix(base_url, settings.org_model_urls) is None:
        # The list is not shown, since it may name other customers' endpoints.
        message = "`base_url` is not among the URLs that this deployment allows. Ask the operator to add it."
        raise Invalid("model_url_not_allowed", message, setting=URLS_SETTING)


def _check_addition(settings: Settings, org: str, name: str, count: int) -> None:
    operators = settings.model_catalogue().get(name)
    if name == OFFLINE or (operators and operators.is_open_to(org)):
        raise Conflict("name_taken", f"This deployment has a model named {name}. Choose another name.")
    if count >= settings.max_org_models:
        message = f"An organisation may have {settings.max_org_models} models. Remove one first."
        raise Conflict("model_limit", message, setting="ANABRANCH_MAX_ORG_MODELS")


def _encrypted_key(gateway: Gateway, body: NewModel, context: bytes, replaced: StoredModel | None) -> str:
    if body.api_key:
        return gateway.vault.encrypt_secret(body.api_key, context)
    # An admin who does not know the key must not be able to have it sent elsewhere.
    if replaced is None or replaced.key_context != context:
        raise Invalid("api_key_required", "A new model, or a new `base_url`, needs `api_key`.")
    return replaced.encrypted_key
