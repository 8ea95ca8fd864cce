"""The models that a worker can call."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

import httpx2

from agent_worker import metrics
from agent_worker.providers.chat.client import RemoteModel, model_http_client
from agent_worker.providers.model import Model
from agent_worker.providers.offline import OfflineModel
from shared.errors import StartupError
from shared.settings import Settings
from shared.settings.agent import OFFLINE, OPENAI_URL


@asynccontextmanager
async def open_models(settings: Settings) -> AsyncIterator[dict[str, Model]]:
    """Open the models, by name and with the default first. Those at one URL share their connections."""
    async with AsyncExitStack() as stack:

        @cache
        def client_for(base_url: str) -> httpx2.AsyncClient:
            stack.push_async_callback((http := model_http_client(base_url)).aclose)
            return http

        models: dict[str, Model] = {}
        for name, model in settings.model_catalogue().items():
            metrics.start_at_zero(name, priced=model.prices is not None)
            if name == OFFLINE:
                models[name] = OfflineModel(model)
            elif model.base_url == OPENAI_URL and not (model.api_key or model.headers):
                raise StartupError(
                    f"The model {name} has no key for OpenAI. Set OPENAI_API_KEY, "
                    "or OPENAI_BASE_URL if it is served elsewhere."
                )
            else:
                models[name] = RemoteModel(
                    name, model, client_for(model.base_url), settings.model_silence_seconds
                )
        yield models
