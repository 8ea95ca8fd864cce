"""Turns a failed model call into a `ModelError` whose message names the cause and the fix.

| Code | Retried | Cause |
|---|---|---|
| `model_unreachable` | Yes | There is no connection to the endpoint |
| `model_timeout` | Yes | Nothing came for `ANABRANCH_MODEL_SILENCE_SECONDS`, or only keep-alives did |
| `model_interrupted` | Yes | The reply broke off, or Claude paused it |
| `model_rate_limited` | Yes | HTTP 429 |
| `model_unavailable` | Yes | HTTP 408, 409 or 5xx, or an error within the stream |
| `model_bad_reply` | Yes | The reply is not in the API's form. Often the base URL lacks `/v1` |
| `context_too_long` | Once, with less history | The request does not fit the model's window |
| `model_auth` | No | The key is refused |
| `model_quota` | No | The credit or the day's quota is spent, or a spend limit is reached |
| `model_not_found` | No | HTTP 404 or a redirect: a wrong `id` or base URL |
| `model_refused` | No | Any other refusal, or a filter that let no text through |
| `model_reply_too_large` | No | One reply has over 4 million characters or 128 tool calls |

Retries follow `ANABRANCH_MODEL_RETRIES` and the provider's `Retry-After`. If that asks for more than 60 s,
the turn fails at once. A request whose connection is lost within a second, with no reply begun, is sent again
up to twice and uses up no retry. Each sending has its own row in the ledger, with estimated tokens if the
provider may have billed it.

Keep-alives put off a timeout until the model has said nothing for `ANABRANCH_MODEL_THINKING_SECONDS`. In the
middle of the answer's text they do not put it off.

Where an error's `setting` is `OPENAI_API_KEY` or `OPENAI_BASE_URL`, look at the model's own `api_key` or
`base_url` if it has one.
"""

import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any

from agent_worker.providers.model import CONTEXT_TOO_LONG, ModelError
from shared.model_requests.request import Request
from shared.settings.credentials import without_keys
from shared.text import clean, to_json

MAX_ERROR_BYTES = 64 * 1024
_MAX_QUOTE = 300
_MAX_NESTING = 3
_MAX_MATCHES = 8
# A match that opens a message cannot be a quotation, so these patterns take in the providers' opening words.
_TOO_LONG = re.compile(
    "context_length_exceeded|exceed_context_size_error|(your input )?exceeds the context window"
    r"|(this (model|endpoint)'s )?maximum (context|prompt) length( is \d+)?|(prompt|input) is too long"
    "|(the )?input token count|(please )?reduce the length|exceed max message tokens|range of input length"
    "|(your request )?exceeded model token limit|too large for model|exceed context limit"
    "|exceeds the available context size|greater than the context length|when context (the )?overflows"
    "|(invalid params, )?context window exceeds limit|longer than the model's context length"
    r"|exceeds the maximum allowed input length|prompt token count of \d+ exceeds",
    re.IGNORECASE,
)
_SPENT = re.compile(
    "insufficient_quota|enforced_spend_limit_reached|insufficient balance|(your )?credit balance is too low"
    r"|(you have )?reached your (specified )?(workspace )?API usage limits|\bGenerate[a-z]{1,60}PerDay",
    re.IGNORECASE,
)
_BAD_KEY = re.compile("invalid_api_key|API_KEY_INVALID|API key not valid")
# llama.cpp answers 500 when a chat template refuses a history, which no retry will change.
_TEMPLATE = re.compile("(conversation )?roles must alternate|jinja", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Keeper:
    """Who can fix a model's key and URL, and in which settings."""

    who: str
    key_setting: str | None = None
    url_setting: str | None = None


OPERATOR = Keeper("the operator", "OPENAI_API_KEY", "OPENAI_BASE_URL")
ADMIN = Keeper("your organisation's admin")


class ProviderError(Exception):
    """An error in the provider's own words: an HTTP error, or an event within a stream."""

    def __init__(
        self, body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.message = ""
        self.status = status
        self.headers = headers or {}
        # The error's codes and types. Unlike its message, they never quote the request.
        self._codes: list[str] = []
        self._retry_delay = ""
        self._read(body[:MAX_ERROR_BYTES].decode(errors="replace"), _MAX_NESTING)

    def _read(self, text: str, nesting: int) -> None:
        """Takes the message, the codes and the status from an error's body, however it is wrapped."""
        try:
            error: Any = json.loads(text)
        except (ValueError, RecursionError):
            error = "" if text.lstrip().startswith("<") else text
        upstream = None
        while error and isinstance(error, dict | list):
            if isinstance(error, list):
                error = error[0]
                continue
            self._read_codes(error)
            # OpenRouter says only "Provider returned error", and passes that provider's body on here.
            upstream = next(_strings(error.get("metadata"), "raw"), upstream)
            if "msg" in error:
                error = f"{error['msg']} {error.get('loc', '')}"
            else:
                inner = (error.get(name) for name in ("error", "message", "detail", "x_groq", "choices"))
                error = next(filter(None, inner), None)
        if error and isinstance(error, str):
            self.message = error
        if upstream and nesting:
            self._read(upstream, nesting - 1)

    def _read_codes(self, error: dict[str, Any]) -> None:
        if not self.status and re.fullmatch("[45][0-9][0-9]", code := str(error.get("code"))):
            self.status = int(code)
        self._codes += _strings(error, "code", "type", "status")
        for detail in _objects(error.get("details")):
            self._codes += _strings(detail, "error_code", "reason", "quotaId")
            self._codes += _strings(detail.get("violations"), "quotaId")
            self._retry_delay = next(_strings(detail, "retryDelay"), self._retry_delay)

    def says(self, words: re.Pattern[str], request: Request) -> bool:
        """Tells whether the provider's own text, and not its quote of the request, matches the pattern."""
        if words.match(self.message) or any(map(words.match, self._codes)):
            return True
        found = [match[0] for match in islice(words.finditer(self.message), _MAX_MATCHES)]
        sent = _text_of(request) if found else ""
        return any(each not in sent for each in found)

    def as_error(self, keys: Iterable[str], request: Request, keeper: Keeper = OPERATOR) -> ModelError:
        said = " ".join(clean(without_keys(self.message, keys)).split())[:_MAX_QUOTE]
        quote = f" It said: {said}" if said else ""
        status, who = self.status, keeper.who
        if self.says(_TOO_LONG, request) or status == 413:
            message = "The conversation is too long for the model. Send less, or start a new chat."
            return _final(CONTEXT_TOO_LONG, message, "context_window")
        if status == 401 or self.says(_BAD_KEY, request):
            # Not quoted, since providers repeat a part of the key.
            message = f"The model's provider refused this service's key. Tell {who}."
            return _final("model_auth", message, keeper.key_setting)
        if status == 403:
            return _final("model_auth", f"The provider does not let {who}'s key use this model.{quote}")
        if status == 402 or self.says(_SPENT, request):
            advice = f"{who.capitalize()} must add credit or raise the quota."
            return _final("model_quota", f"The account with the model's provider has run out. {advice}")
        if status == 404 or 300 <= (status or 0) < 400:
            advice = f"{who.capitalize()} must check the model's name and base URL, which often ends in /v1."
            return _final(
                "model_not_found", f"The endpoint has no such model (HTTP {status}). {advice}{quote}"
            )
        if status == 429:
            return self._transient("model_rate_limited", "The model's provider is limiting requests.")
        is_transient = status in (None, 408, 409) or (status or 0) >= 500 or "tool_use_failed" in self._codes
        if is_transient and not self.says(_TEMPLATE, request):
            return self._transient("model_unavailable", "The model's provider failed.", quote)
        return _final("model_refused", f"The model's provider refused the request (HTTP {status}).{quote}")

    def _transient(self, code: str, cause: str, quote: str = "") -> ModelError:
        wait = self._retry_after()
        wait = max(wait, 0) if wait is not None and math.isfinite(wait) else None
        return ModelError(code, f"{cause} Try again shortly.{quote}", retryable=True, retry_after=wait)

    def _retry_after(self) -> float | None:
        with suppress(KeyError, ValueError):
            return float(self.headers["retry-after-ms"]) / 1000
        with suppress(KeyError, ValueError):
            return float(self.headers["retry-after"])
        with suppress(KeyError, ValueError):
            return parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time()
        with suppress(ValueError):
            return float(self._retry_delay.removesuffix("s"))
        return None


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _strings(value: Any, *names: str) -> Iterator[str]:
    """Returns the strings under these names in an object, or in each object of a list."""
    return (text for each in _objects(value) for name in names if isinstance(text := each.get(name), str))


def _text_of(request: Request) -> str:
    """Returns all the text in a request that a caller may have written."""
    messages = [(each.text, each.reasoning, each.calls) for each in request.messages]
    tools = [(each.name, each.description, each.parameters) for each in request.tools]
    return to_json([messages, tools, request.prefill, request.params, request.output_schema])


def _final(code: str, message: str, setting: str | None = None) -> ModelError:
    return ModelError(code, message, retryable=False, setting=setting)


def unreachable(keeper: Keeper) -> ModelError:
    message = f"The model cannot be reached. Try again shortly, and tell {keeper.who} if it lasts."
    return ModelError("model_unreachable", message, retryable=True, setting=keeper.url_setting)


def silent(seconds: float) -> ModelError:
    message = f"The model said nothing for {seconds:g} s. Try again."
    return ModelError("model_timeout", message, retryable=True, setting="ANABRANCH_MODEL_SILENCE_SECONDS")


def only_keep_alives(seconds: float) -> ModelError:
    message = f"The model had not answered after {seconds:g} s. Try again."
    return ModelError("model_timeout", message, retryable=True, setting="ANABRANCH_MODEL_THINKING_SECONDS")


class StaleConnection(ModelError):
    """The connection was lost as soon as it was used, so the request is worth sending again at once."""

    def __init__(self) -> None:
        error = interrupted()
        super().__init__(error.code, error.message, retryable=True)


def interrupted() -> ModelError:
    return ModelError("model_interrupted", "The model's reply broke off. Try again.", retryable=True)


def unreadable() -> ModelError:
    advice = "If it happens again, the operator must check the model's base URL, which often ends in /v1."
    return ModelError(
        "model_bad_reply", f"The reply is not in the form of the model's API. {advice}", retryable=True
    )


def too_large(limit: str) -> ModelError:
    return _final("model_reply_too_large", f"The model's reply went past {limit}. Ask for less at a time.")


def declined() -> ModelError:
    return _final("model_refused", "The model's provider declined to answer this. Put it another way.")
