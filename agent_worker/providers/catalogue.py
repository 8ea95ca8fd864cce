"""The models that a worker can call."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from agent_worker import metrics
from agent_worker.providers.batching import Batcher
from agent_worker.providers.chat.client import ChatModel
from agent_worker.providers.connections import open_session
from agent_worker.providers.model import Model
from agent_worker.providers.offline import OfflineModel
from agent_worker.providers.remote import RemoteModel
from agent_worker.providers.responses.client import ResponsesModel
from agent_worker.providers.watchdog import Timeouts
from shared.errors import StartupError
from shared.settings import Settings
from shared.settings.agent import OFFLINE, OPENAI_URL
from shared.settings.models import Api, ModelSettings

# What each API's client is made from.
_Arguments = tuple[str, ModelSettings, aiohttp.ClientSession, Batcher, Timeouts]


class Clients:
    """Makes the clients of remote models. `stack` closes their connections."""

    def __init__(self, stack: AsyncExitStack, settings: Settings) -> None:
        self._stack = stack
        self._timeouts = Timeouts(settings.model_silence_seconds, settings.model_thinking_seconds)
        self._batcher = Batcher()
        self._pools: dict[str, aiohttp.ClientSession] = {}

    def open(self, name: str, model: ModelSettings, *, pool: str, names_api: bool) -> RemoteModel:
        """Models with the same `pool`, a URL on their host, share connections.

        `names_api` tells whether the model's `api` was chosen in its settings, and is no default.
        """
        assert model.api
        if pool not in self._pools:
            self._pools[pool] = open_session(pool)
            self._stack.push_async_callback(self._pools[pool].close)
        # An Azure deployment's name does not tell which API its model needs.
        may_switch = model.provider == "openai" and not names_api
        arguments = name, model, self._pools[pool], self._batcher, self._timeouts
        return _client(model.api, arguments, may_switch=may_switch)


@asynccontextmanager
async def open_models(settings: Settings) -> AsyncIterator[dict[str, Model]]:
    """Opens the client of each of the operator's models, by name and default first."""
    async with AsyncExitStack() as stack:
        clients = Clients(stack, settings)
        models: dict[str, Model] = {}
        for name, model in settings.model_catalogue().items():
            metrics.start_at_zero(name, model.fallbacks, priced=model.prices is not None)
            if name == OFFLINE:
                models[name] = OfflineModel(model)
                continue
            assert model.base_url
            _check_key(name, model, model.base_url)
            names_api = settings.models.get(name, ModelSettings()).api is not None
            models[name] = clients.open(name, model, pool=model.base_url, names_api=names_api)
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
