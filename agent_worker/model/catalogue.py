"""The models that a worker can call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent_worker import metrics
from agent_worker.model.offline import OfflineModel
from agent_worker.model.protocol import Model
from agent_worker.model.remote import RemoteModel, model_http_client
from shared.errors import StartupError
from shared.settings import Settings
from shared.settings.agent import OFFLINE, OPENAI_URL


@asynccontextmanager
async def open_models(settings: Settings) -> AsyncIterator[dict[str, Model]]:
    """By name, the default first. They share one pool of connections."""
    async with model_http_client() as http:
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
                models[name] = RemoteModel(name, model, http, settings.model_silence_seconds)
        yield models
