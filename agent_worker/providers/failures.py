"""What went wrong with a call, told so that whoever reads it knows the cause and the mend."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from agent_worker.providers.model import CONTEXT_TOO_LONG, ModelError
from shared.settings.credentials import without_keys
from shared.text import clean

MAX_COMPLAINT_BYTES = 64 * 1024
_MAX_QUOTE = 300
_TOO_LONG = re.compile(
    "context_length_exceeded|exceeds the context window|maximum context length|prompt is too long"
    "|input token count|reduce the length|exceed max message tokens|range of input length"
    "|exceed_context_size_error|exceeded model token limit|too large for model|exceed context limit",
    re.IGNORECASE,
)
_SPENT = re.compile("insufficient_quota|insufficient balance|credit balance is too low|PerDay", re.IGNORECASE)
_BAD_KEY = re.compile("invalid_api_key|API_KEY_INVALID|API key not valid")
# llama.cpp answers 500 when a chat template refuses a history, which no retry will change.
_TEMPLATE = re.compile("roles must alternate|jinja", re.IGNORECASE)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"')


class Complaint(Exception):
    """An error in the provider's own words: an HTTP error, or an event within a stream."""

    def __init__(
        self, body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.text = body[:MAX_COMPLAINT_BYTES].decode(errors="replace")
        self.message, code = _unwrap(self.text)
        self.status = status or code
        self.headers = headers or {}

    def as_error(self, keys: Iterable[str]) -> ModelError:
        said = " ".join(clean(without_keys(self.message, keys)).split())[:_MAX_QUOTE]
        quote = f" It said: {said}" if said else ""
        status = self.status
        if _TOO_LONG.search(self.text) or status == 413:
            message = "The conversation is too long for the model. Send less, or start a new chat."
            return _final(CONTEXT_TOO_LONG, message, "context_window")
        if status == 401 or _BAD_KEY.search(self.text):
            # Not quoted, since providers repeat a part of the key.
            message = "The model's provider refused this service's key. Tell the operator."
            return _final("model_auth", message, "OPENAI_API_KEY")
        if status == 403:
            return _final(
                "model_auth", f"The provider does not let the operator's key use this model.{quote}"
            )
        if status == 402 or _SPENT.search(self.text):
            advice = "The operator must add credit or raise the quota."
            return _final("model_quota", f"The account with the model's provider has run out. {advice}")
        if status == 404 or 300 <= (status or 0) < 400:
            advice = "The operator must check the model's name and its base URL, which often ends in /v1."
            return _final(
                "model_not_found", f"The endpoint has no such model (HTTP {status}). {advice}{quote}"
            )
        if status == 429:
            return self._passing("model_rate_limited", "The model's provider is limiting requests.")
        passing = status in (None, 408, 409) or (status or 0) >= 500 or "tool_use_failed" in self.text
        if passing and not _TEMPLATE.search(self.message):
            return self._passing("model_unavailable", "The model's provider failed.", quote)
        return _final("model_refused", f"The model's provider refused the request (HTTP {status}).{quote}")

    def _passing(self, code: str, cause: str, quote: str = "") -> ModelError:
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
        return float(delay[1]) if (delay := _RETRY_DELAY.search(self.text)) else None


def _unwrap(text: str) -> tuple[str, int | None]:
    """The message and the status within an error's body, however it is wrapped."""
    try:
        error: Any = json.loads(text)
    except (ValueError, RecursionError):
        return "" if text.lstrip().startswith("<") else text, None
    status = None
    while error and isinstance(error, dict | list):
        if isinstance(error, list):
            error = error[0]
            continue
        if re.fullmatch("[45][0-9][0-9]", code := str(error.get("code"))):
            status = int(code)
        if "msg" in error:
            return f"{error['msg']} {error.get('loc', '')}", status
        inner = (error.get(name) for name in ("error", "message", "detail", "x_groq", "choices"))
        error = next(filter(None, inner), None)
    return error if isinstance(error, str) else "", status


def _final(code: str, message: str, setting: str | None = None) -> ModelError:
    return ModelError(code, message, retryable=False, setting=setting)


def unreachable() -> ModelError:
    message = "The model cannot be reached. Try again shortly, and tell the operator if it lasts."
    return ModelError("model_unreachable", message, retryable=True, setting="OPENAI_BASE_URL")


def silent(seconds: float) -> ModelError:
    message = f"The model said nothing for {seconds:g} s. Try again."
    return ModelError("model_timeout", message, retryable=True, setting="ANABRANCH_MODEL_SILENCE_SECONDS")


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
