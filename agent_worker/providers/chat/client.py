"""A model behind an OpenAI-compatible endpoint."""

from collections.abc import Iterable

import aiohttp

from agent_worker.providers.adapting import REASONING_WITH_TOOLS
from agent_worker.providers.batching import Batcher
from agent_worker.providers.chat.reply import ChatDecoder
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import Reply
from agent_worker.providers.remote import RemoteModel
from agent_worker.providers.watchdog import Timeouts
from shared.model_requests.chat import can_prefill, request_body
from shared.model_requests.chat_rules import rules_for
from shared.model_requests.request import Request
from shared.settings.models import ModelSettings


class ChatModel(RemoteModel):
    api = "chat"

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        http: aiohttp.ClientSession,
        batcher: Batcher,
        timeouts: Timeouts,
        responses: RemoteModel | None = None,
    ) -> None:
        """`responses` is the same model on the Responses API. It is used if this API refuses tools."""
        super().__init__(name, settings, http, batcher, timeouts)
        self._responses = responses
        self._rules = rules_for(settings)
        self.takes_reasoning = self._rules.send_reasoning != "never"

    def _url_at(self, base_url: str) -> str:
        return f"{base_url}/chat/completions"

    def _can_prefill(self, request: Request) -> bool:
        return can_prefill(request, self.settings, self._rules)

    def _body(self, request: Request) -> bytes:
        return request_body(request, self.settings, self._rules)

    def _decoder(self, reply: Reply, taken_ids: Iterable[str], prompt_guess: int) -> ChatDecoder:
        in_thought = self.settings.starts_in_thought
        return ChatDecoder(reply, taken_ids, prompt_guess=prompt_guess, starts_in_thought=in_thought)

    def _next_try(self, refusal: ProviderError, request: Request) -> tuple[RemoteModel, Request] | None:
        if self._responses and refusal.says(REASONING_WITH_TOOLS, request):
            return self._responses, request
        return super()._next_try(refusal, request)
