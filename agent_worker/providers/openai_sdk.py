"""Posts requests with OpenAI's SDK, which serves both of its APIs."""

from typing import Any, ClassVar

import httpx2
import openai

from agent_worker.providers.connections import HEADERS, TIMEOUT
from agent_worker.providers.remote import RemoteModel
from agent_worker.providers.streamed_body import Body, with_length
from shared.settings.models import ModelSettings


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {**HEADERS}


class OpenAiSdkModel(RemoteModel):
    connection_error = openai.APIConnectionError
    route: ClassVar[str]

    def __init__(
        self, name: str, settings: ModelSettings, http: httpx2.AsyncClient, silence_seconds: float
    ) -> None:
        super().__init__(name, settings, silence_seconds)
        headers = dict(self._headers)
        # The SDK would join a relative URL, and deep-copy the default of each option, on every request.
        self._url = f"{settings.base_url}{self.route}"
        self._options: openai.RequestOptions = {
            "headers": {"Authorization": headers.pop("authorization", openai.omit), **headers},
            "max_retries": 0,
            "timeout": TIMEOUT,
            "security": {"bearer_auth": True},
        }
        # The key goes in the headers above. Given none here, the SDK would read OPENAI_API_KEY.
        self._client = _Client(api_key="unused", base_url=settings.base_url, http_client=http)

    async def _post(self, body: Body) -> httpx2.Response:
        return await self._client.post(
            self._url,
            cast_to=httpx2.Response,
            content=body,
            options=with_length(self._options, body),
            stream=True,
            stream_cls=openai.AsyncStream[Any],  # type: ignore[return-value]
        )
