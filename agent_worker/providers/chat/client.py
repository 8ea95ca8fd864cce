"""A model behind an OpenAI-compatible endpoint."""

from dataclasses import replace
from typing import Any, cast

import httpx2
import structlog

from agent_worker.providers.chat.reply import ChatDecoder
from agent_worker.providers.chat.request import request_body
from agent_worker.providers.chat.rules import rule_refused, rules_for
from agent_worker.providers.failures import Complaint
from agent_worker.providers.model import ModelError, Reply, Request
from agent_worker.providers.openai_sdk import OpenAiSdkModel
from shared.settings.models import ModelSettings

log = structlog.get_logger()


class ChatModel(OpenAiSdkModel):
    route = "/chat/completions"

    def __init__(
        self, name: str, settings: ModelSettings, http: httpx2.AsyncClient, silence_seconds: float
    ) -> None:
        super().__init__(name, settings, http, silence_seconds)
        self._rules = rules_for(settings)
        self.takes_reasoning = self._rules.send_reasoning != "never"

    def _body(self, request: Request) -> bytes:
        return request_body(request, self.settings, self._rules)

    def _decoder(self, reply: Reply, taken_ids: set[str], prompt_guess: int) -> ChatDecoder:
        in_thought = self.settings.starts_in_thought
        return ChatDecoder(reply, taken_ids, prompt_guess=prompt_guess, starts_in_thought=in_thought)

    def _refusal(self, complaint: Complaint, request: Request, body: bytes) -> ModelError:
        """Switches off the rule that the provider complains of, if any, and then asks for a retry."""
        error = super()._refusal(complaint, request, body)
        if rule := rule_refused(self._rules, self.settings, complaint.message):
            log.warning("model_rule_switched_off", model=self.name, rule=rule)
            self._rules = replace(self._rules, **cast(dict[str, Any], {rule: False}))
        # Another turn may have learnt the rule while this request was on its way.
        if rule or (not error.retryable and self._body(request) != body):
            return ModelError("model_refused", error.message, retryable=True, retry_after=0)
        return error
