"""Opens the clients of an organisation's own models, whose URLs and keys come from a tenant."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import structlog

from agent_worker import metrics
from agent_worker.providers.catalogue import Clients
from agent_worker.providers.model import Model, ModelError
from shared.backends import Backends
from shared.metrics import OWN_MODELS
from shared.org_models import URLS_SETTING, StoredModel, listed_prefix, read_org_models
from shared.turns.vault import KEY_SETTING, Vault, WrongKey

log = structlog.get_logger()


class OwnModels:
    def __init__(self, backends: Backends, vault: Vault, clients: Clients) -> None:
        self._backends, self._vault, self._clients = backends, vault, clients

    async def with_fallbacks(self, org: str | None, name: str) -> list[Model]:
        """Returns a model and those of its fallbacks that can be called. Raises `ModelError` if it cannot be.

        They are read anew each time, so a replaced key holds at once and no worker keeps a tenant's key.
        """
        async with self._backends.db.connection() as conn:
            stored = await read_org_models(conn, org)
        if name not in stored:
            raise ModelError(
                "unknown_model", f"The model {name} was removed. Choose another.", retryable=False
            )
        models = [self._open(stored[name])]
        for fallback in (stored[each] for each in models[0].settings.fallbacks if each in stored):
            try:
                models.append(self._open(fallback))
            except ModelError as error:
                log.warning("fallback_left_out", model=fallback.name, code=error.code)
        return models

    def _open(self, stored: StoredModel) -> Model:
        name, settings = stored.name, stored.settings()
        listed = listed_prefix(stored.definition["base_url"], self._backends.settings.org_model_urls)
        if listed is None:
            message = f"The URL of the model {name} is no longer allowed. Tell your organisation's admin."
            raise ModelError("model_url_not_allowed", message, retryable=False, setting=URLS_SETTING)
        try:
            key = self._vault.decrypt_secret(stored.encrypted_key, stored.key_context)
        except WrongKey:
            message = f"The key of the model {name} cannot be decrypted. An admin must enter it again."
            raise ModelError(
                "unreadable_credentials", message, retryable=False, setting=KEY_SETTING
            ) from None
        # A copy is not validated, so nothing in the key is taken for a `${VARIABLE}`.
        settings = settings.model_copy(update={"api_key": key})
        # There is one pool for each URL on the operator's list, however many models tenants add.
        return self._clients.open(name, settings, pool=listed, names_api="api" in stored.definition)


@asynccontextmanager
async def open_own_models(backends: Backends, vault: Vault) -> AsyncIterator[OwnModels]:
    metrics.start_at_zero(OWN_MODELS, [], priced=False)
    async with AsyncExitStack() as stack:
        yield OwnModels(backends, vault, Clients(stack, backends.settings))
