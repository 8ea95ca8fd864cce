"""Compacts a conversation, by a turn that asks for its summary, runs no tool and is not stored."""

from base64 import b64encode

from fastapi import Response
from pydantic import ConfigDict, Field

from gateway.bodies import JsonObject
from gateway.protocols.openai.common import failure_response, json_response
from gateway.protocols.openai.responses.objects import item_id, response_id, usage_object
from gateway.protocols.openai.responses.request import Input, ResponseRequest
from gateway.streaming.segments import Segment
from shared.chats import Failure
from shared.errors import Invalid

_ASK_FOR_A_SUMMARY = (
    "[Not from the user: summarise the conversation so far, in its own language, so that it can go on from "
    "the summary alone. Keep facts, names, numbers, decisions, preferences and what is still to be done.]"
)
_CUT_SHORT = Failure("model_cut_short", "The model did not finish its summary. Try again.", retryable=True)


class CompactRequest(JsonObject):
    model_config = ConfigDict(extra="ignore")

    model: str
    """An agent or a model from `GET /v1/models`."""
    input: Input | None = Field(None, description="Follows the previous response, if one is named.")
    previous_response_id: str | None = None
    instructions: str | None = None

    def as_request_for_a_summary(self) -> ResponseRequest:
        if not (self.input or self.previous_response_id):
            raise Invalid("invalid_request", "`input` or `previous_response_id` must give a conversation.")
        request = ResponseRequest.model_validate(
            self.model_dump(include={"model", "instructions"})
            | {"input": _ASK_FOR_A_SUMMARY, "store": False, "max_tool_calls": 0}
        )
        request.input = [*(self.input or ()), *request.input]
        return request


def compacted(stored: Segment) -> Response:
    """Builds the response of a compaction: the system messages unchanged, and one item with the summary."""
    if stored.failure or stored.finish_reason != "stop":
        return failure_response(stored, stored.failure or _CUT_SHORT)
    [asked] = stored.spec.protocol.echoes
    kept = [
        {
            "id": item_id("sys", stored, number),
            "type": "message",
            "role": "system",
            "status": "completed",
            "content": [{"type": "input_text", "text": text}],
        }
        for number, text in enumerate(asked["standing"], 1)
    ]
    summary = b64encode("".join(stored.texts).encode()).decode()
    compaction = {"id": item_id("cmp", stored, 1), "type": "compaction", "encrypted_content": summary}
    return json_response(
        {
            "id": response_id(stored),
            "object": "response.compaction",
            "created_at": asked["fields"]["created_at"],
            "output": [*kept, compaction],
            "usage": usage_object(stored.usage),
        }
    )
