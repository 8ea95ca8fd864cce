import json
import time
from email.utils import formatdate

import pytest

from agent_worker.providers.failures import ProviderError
from shared.chats import Message
from shared.model_requests.request import Request

KEY = "sk-0123456789abcdef"


def error_for(status, error, headers=None, question="Hello"):
    body = error if isinstance(error, bytes) else json.dumps({"error": error}).encode()
    return ProviderError(body, status, headers).as_error([KEY], Request([Message.of("user", question)]))


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"code": "context_length_exceeded"}),
        (400, {"message": "Your input exceeds the context window of this model."}),
        (400, {"message": "This model's maximum context length is 4096 tokens."}),
        (400, {"message": "prompt is too long: 210000 tokens"}),
        (400, {"message": "The input token count (9) exceeds the maximum"}),
        (400, {"message": "Please reduce the length of the messages."}),
        (400, {"code": "InvalidParameter", "message": "Total tokens exceed max message tokens"}),
        (400, {"code": "InvalidParameter", "message": "Range of input length should be [1, 30720]"}),
        (500, {"type": "exceed_context_size_error", "n_ctx": 4096}),
        (400, {"message": "Your request exceeded model token limit"}),
        (400, {"message": "Prompt contains 9 tokens, too large for model with 8 maximum"}),
        (400, {"message": "Input is too long for requested model."}),
        (400, b'{"error": "This model\'s maximum prompt length is 131072 but the request contains 537812"}'),
        (
            400,
            b'{"error": "The number of tokens to keep from the prompt is greater than the context length"}',
        ),
        (400, {"message": "invalid params, context window exceeds limit (2013)"}),
        (
            400,
            {"message": "Provider returned error", "metadata": {"raw": '{"message": "prompt is too long"}'}},
        ),
        (413, b"<html>Request Entity Too Large</html>"),
    ],
)
def test_a_context_that_is_too_long_is_told_whatever_the_status(status, error):
    assert error_for(status, error).code == "context_too_long"


@pytest.mark.parametrize(
    ("status", "error", "code", "retryable"),
    [
        (401, {"message": "no"}, "model_auth", False),
        (400, b'[{"error": {"message": "API key not valid."}}]', "model_auth", False),
        (403, {"message": "region"}, "model_auth", False),
        (402, {"message": "Insufficient Balance"}, "model_quota", False),
        (429, {"code": "insufficient_quota"}, "model_quota", False),
        (429, {"details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, "model_quota", False),
        (429, {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDay"}]}]}, "model_quota", False),
        (400, {"message": "You have reached your specified API usage limits."}, "model_quota", False),
        (
            400,
            {"message": "You have reached your specified workspace API usage limits"},
            "model_quota",
            False,
        ),
        (429, {"message": "You have reached your API usage limits: monthly"}, "model_quota", False),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "model_quota", False),
        (429, {"message": "slow down"}, "model_rate_limited", True),
        (404, b"404 page not found", "model_not_found", False),
        (301, b"", "model_not_found", False),
        (400, {"message": "temperature"}, "model_refused", False),
        (400, {"code": "tool_use_failed"}, "model_unavailable", True),
        (408, b"", "model_unavailable", True),
        (502, b"<html>Bad Gateway</html>", "model_unavailable", True),
        (500, {"message": "Conversation roles must alternate user/assistant"}, "model_refused", False),
        (500, b"[" * 5000, "model_unavailable", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_what_may_pass_is_retried(status, error, code, retryable):
    failure = error_for(status, error)
    assert (failure.code, failure.retryable) == (code, retryable)


@pytest.mark.parametrize(
    ("headers", "error", "seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "9"}, {}, 1.5),
        ({"retry-after": "9"}, {}, 9),
        ({"retry-after": "-9"}, {}, 0),
        ({"retry-after": "nan"}, {}, None),
        ({"retry-after": "soon"}, {}, None),
        ({}, {"details": [{"retryDelay": "12.5s"}]}, 12.5),
        ({}, b'[{"error": {"details": [{"retryDelay": "3s"}]}}]', 3),
    ],
)
def test_the_wait_that_a_provider_asks_for(headers, error, seconds):
    assert error_for(429, error, headers).retry_after == seconds


@pytest.mark.parametrize(
    "text",
    [
        "pricePerDay",
        "insufficient_quota",
        "credit balance is too low",
        "invalid_api_key",
        "prompt is too long",
        "tool_use_failed",
    ],
)
def test_the_callers_own_text_decides_nothing(text):
    for error in (
        {"message": f"Invalid schema: '{text}' has no type"},
        {"message": f"tools.0.properties.{text}: field required", "param": text},
        json.dumps({"detail": [{"msg": "Field required", "loc": ["body", text], "input": text}]}).encode(),
    ):
        assert error_for(400, error, question=text).code == "model_refused"


def test_the_callers_own_text_names_no_wait():
    delay = '"retryDelay": "3000s"'
    assert error_for(429, f"Too much: {delay}".encode(), question=delay).retry_after is None


def test_an_overflow_is_told_in_a_chat_about_overflows():
    question = "What do 'prompt is too long' and 'maximum context length' mean?"
    for message in ("prompt is too long: 9 > 8", "Error: This model's maximum context length is 8 tokens"):
        assert error_for(400, {"message": message}, question=question).code == "context_too_long"


def test_a_wait_given_as_a_date():
    date = formatdate(time.time() + 600, usegmt=True)
    assert error_for(503, {}, {"retry-after": date}).retry_after == pytest.approx(600, abs=30)


def test_a_quote_is_short_storable_and_holds_no_key():
    message = error_for(400, {"message": f"bad\x00 key {KEY} " + "x" * 9000}).message
    assert "It said: bad\ufffd key [key] xx" in message
    assert len(message) < 400
    assert "sk-01" not in error_for(401, {"message": "Incorrect API key provided: sk-01***cdef"}).message
