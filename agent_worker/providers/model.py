"""What the agent asks of a model, whoever provides it."""

import secrets
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any, Protocol

from shared.chats import ToolCall, Usage
from shared.events import Delta
from shared.metrics import OWN_MODELS
from shared.model_requests.request import Feature, Request
from shared.settings.agent import ModelSettings
from shared.settings.models import Api


@dataclass(slots=True)
class Reply:
    """The outcome of a model call, apart from its text. It is filled in as the reply arrives."""

    # The provider took the request, or may have, and so may bill it.
    billable: bool = False
    # Whether the model goes on inside the request's prefill, and was not asked to continue in a new message.
    is_prefilled: bool = False
    # The API that the request was last sent through, and the features that the provider had refused by then.
    api: Api | None = None
    refused: frozenset[Feature] = frozenset()
    usage: Usage | None = None
    finish_reason: str | None = None
    # Set once the stream has ended well. Ids differ from one another and from those in the request.
    tool_calls: list[ToolCall] = field(default_factory=list)
    # By call id, why a call must not be run: its arguments were cut short, or are no JSON object.
    broken_calls: dict[str, str] = field(default_factory=dict)
    # Opaque reasoning state, such as signatures, which the provider wants back in later requests.
    provider_state: dict[str, Any] | None = None


class ModelError(Exception):
    """A call that failed. The message is shown to the user, so it holds no key."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        retryable: bool,
        retry_after: float | None = None,
        setting: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retryable = retryable
        self.retry_after = retry_after
        self.setting = setting


CONTEXT_TOO_LONG = "context_too_long"


class Model(Protocol):
    name: str
    settings: ModelSettings
    # Whether its requests carry earlier reasoning, which then takes room in memory.
    takes_reasoning: bool

    def stream(self, request: Request, reply: Reply) -> AsyncGenerator[Delta, None]:
        """Makes one call, with no retry. Closing or cancelling the generator closes the connection."""


def metric_label(model: Model) -> str:
    return OWN_MODELS if model.settings.is_own else model.name


def new_call_id() -> str:
    """Returns a new id for a tool call: nine letters and digits, the one form that every provider accepts."""
    return secrets.token_hex(5)[:9]
