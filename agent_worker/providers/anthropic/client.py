"""A model behind Anthropic's Messages API."""

from collections.abc import Iterable
from types import MappingProxyType

from agent_worker.providers.anthropic.reply import AnthropicDecoder
from agent_worker.providers.model import Reply
from agent_worker.providers.remote import RemoteModel
from shared.model_requests.anthropic import can_prefill, request_body
from shared.model_requests.request import Request


class AnthropicModel(RemoteModel):
    api = "anthropic"
    api_headers = MappingProxyType({"anthropic-version": "2023-06-01"})

    def _url_at(self, base_url: str) -> str:
        return f"{base_url.removesuffix('/v1')}/v1/messages"

    def _can_prefill(self, request: Request) -> bool:
        return can_prefill(request, self.settings)

    def _body(self, request: Request) -> bytes:
        return request_body(request, self.settings)

    def _decoder(self, reply: Reply, taken_ids: Iterable[str], prompt_guess: int) -> AnthropicDecoder:
        return AnthropicDecoder(reply, taken_ids)
