"""A model behind Anthropic's Messages API."""

from typing import Any

import anthropic
import httpx2

from agent_worker.providers.anthropic.reply import AnthropicDecoder
from agent_worker.providers.anthropic.request import request_body
from agent_worker.providers.connections import HEADERS, TIMEOUT
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import Reply, Request
from agent_worker.providers.remote import RemoteModel
from agent_worker.providers.streamed_body import Body, with_length
from shared.settings.models import ModelSettings


class AnthropicModel(RemoteModel):
    connection_error = anthropic.APIConnectionError

    def __init__(
        self, name: str, settings: ModelSettings, http: httpx2.AsyncClient, silence_seconds: float
    ) -> None:
        super().__init__(name, settings, silence_seconds)
        base_url = (settings.base_url or "").removesuffix("/v1")
        self._url = f"{base_url}/v1/messages"
        self._client = anthropic.AsyncAnthropic(
            # The key goes in the headers below. Given none here, the SDK would look for one of its own.
            api_key="unused",
            base_url=base_url,
            http_client=http,
            max_retries=0,
            timeout=TIMEOUT,
            # A model call has a span of ours, whatever its API.
            open_telemetry=False,
        )
        # The SDK's own headers hold that stand-in, and would take ANTHROPIC_CUSTOM_HEADERS to every endpoint.
        own = (name for name in self._client.default_headers if name != "anthropic-version")
        headers: dict[str, str | anthropic.Omit] = {**dict.fromkeys(own, anthropic.omit), **HEADERS}
        self._options: anthropic.RequestOptions = {
            "headers": {name.lower(): value for name, value in headers.items()} | self._headers
        }

    def _body(self, request: Request) -> bytes:
        return request_body(request, self.settings)

    async def _post(self, body: Body) -> httpx2.Response:
        try:
            return await self._client.post(
                self._url,
                cast_to=httpx2.Response,
                content=body,
                options=with_length(self._options, body),
                stream=True,
                stream_cls=anthropic.AsyncStream[Any],  # type: ignore[return-value]
            )
        except anthropic.APIConnectionError as error:
            # This SDK takes whatever its HTTP client raises for a failed connection.
            if isinstance(error.__cause__, ProviderError):
                raise error.__cause__ from None
            raise

    def _decoder(self, reply: Reply, taken_ids: set[str], prompt_guess: int) -> AnthropicDecoder:
        return AnthropicDecoder(reply, taken_ids)
