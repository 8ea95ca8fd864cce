"""The models that a worker can call."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

import aiohttp

from agent_worker import metrics
from agent_worker.providers.batching import Batcher
from agent_worker.providers.chat.client import ChatModel
from agent_worker.providers.connections import open_session
from agent_worker.providers.model import Model
from agent_worker.providers.offline import OfflineModel
from agent_worker.providers.remote import RemoteModel
from agent_worker.providers.responses.client import ResponsesModel
from shared.errors import StartupError
from shared.settings import Settings
from shared.settings.agent import OFFLINE, OPENAI_URL
from shared.settings.models import Api, ModelSettings

# What each API's client is made from. The last is the seconds for which a model may be silent.
_Arguments = tuple[str, ModelSettings, aiohttp.ClientSession, Batcher, float]


@asynccontextmanager
async def open_models(settings: Settings) -> AsyncIterator[dict[str, Model]]:
    """Opens each model's client, by name and default first. Models at one URL share connections."""
    async with AsyncExitStack() as stack:
        batcher = Batcher()

        @cache
        def connect(base_url: str) -> aiohttp.ClientSession:
            stack.push_async_callback((http := open_session(base_url)).close)
            return http

        models: dict[str, Model] = {}
        for name, model in settings.model_catalogue().items():
            metrics.start_at_zero(name, model.fallbacks, priced=model.prices is not None)
            if name == OFFLINE:
                models[name] = OfflineModel(model)
                continue
            assert model.api and model.base_url
            _check_key(name, model, model.base_url)
            http = connect(model.base_url)
            # An Azure deployment's name does not tell which API its model needs.
            as_written = settings.models.get(name, ModelSettings())
            may_switch = model.provider == "openai" and as_written.api is None
            arguments = name, model, http, batcher, settings.model_silence_seconds
            models[name] = _client(model.api, arguments, may_switch=may_switch)
        yield models


def _client(api: Api, arguments: _Arguments, *, may_switch: bool = False) -> RemoteModel:
    match api:
        case "chat":
            return ChatModel(*arguments, _client("responses", arguments) if may_switch else None)
        case "responses":
            return ResponsesModel(*arguments)
        case "anthropic":
            # Imported only when needed, since Anthropic's SDK costs a worker memory and time to start.
            from agent_worker.providers.anthropic.client import AnthropicModel

            return AnthropicModel(*arguments)


def _check_key(name: str, model: ModelSettings, base_url: str) -> None:
    if model.api_key or model.headers:
        return
    if base_url == OPENAI_URL:
        raise StartupError(
            f"The model {name} has no key for OpenAI. Set OPENAI_API_KEY, "
            "or OPENAI_BASE_URL if it is served elsewhere."
        )
    if base_url.removesuffix("/v1") == "https://api.anthropic.com":
        raise StartupError(
            f'The model {name} has no key for Anthropic. Give it api_key = "${{ANTHROPIC_API_KEY}}".'
        )
