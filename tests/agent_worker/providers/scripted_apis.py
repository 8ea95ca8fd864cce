"""A server for the Responses and Messages APIs, which plays the steps of `ScriptedModel`.

It refuses a request that the SDK's types refuse, a call without its result, and reasoning that it did not
seal as it stands. The events that it sends are checked by the SDK's types too.
"""

import asyncio
import hashlib
import json
from collections import deque
from dataclasses import dataclass
from functools import cache

from aiohttp import web
from aiohttp.test_utils import TestServer
from anthropic.types import RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from anabranch.testing.steps import Break, Call, End, Finish, Raw, Refuse, Think
from tests.agent_worker.providers.sdk_types import fault_in

# The token counts of every reply.
FRESH, READ, WRITTEN, OUTPUT, THINKING = 100, 2000, 300, 40, 7
adapter_for = cache(TypeAdapter)


@dataclass
class Redacted:
    """Reasoning with no text to show."""


class ScriptedApis:
    def __init__(self):
        self.replies = deque()
        self.bodies, self.headers, self.refused = [], [], []
        # Changing it voids every seal, as a change of account does.
        self.secret = "first"

    def script(self, *replies):
        self.replies.extend(replies)

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/v1/{api:responses|messages}", self.handle)
        self._server = TestServer(app)
        await self._server.start_server(shutdown_timeout=0.05)
        self.url = str(self._server.make_url("/v1"))
        return self

    async def __aexit__(self, *_):
        await self._server.close()

    def encrypt(self, *content):
        return hashlib.sha256(json.dumps([self.secret, content], sort_keys=True).encode()).hexdigest()

    async def handle(self, request):
        self.bodies.append(body := await request.json())
        self.headers.append(request.headers)
        api = {"responses": _Responses, "messages": _Messages}[request.match_info["api"]](self, body)
        # Anthropic's SDK no longer names these, which only its older models take.
        typed = {name: value for name, value in body.items() if name not in ("temperature", "top_p")}
        if fault := fault_in(typed, api.request_type) or api.fault():
            self.refused.append(fault)
            return web.json_response(api.error(Refuse(400, fault)), status=400)
        steps = self.replies.popleft()
        if isinstance(steps, Refuse):
            return web.json_response(api.error(steps), status=steps.status, headers=steps.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await _play(api, steps if isinstance(steps, list) else [steps], request, response)
        return response


async def _play(api, steps, request, response):
    async def send(events, checked=True):
        for event in events:
            if checked:
                adapter_for(api.event_type).validate_python(event)
            await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    await send(api.start())
    reason = None
    for step in steps:
        match step:
            case Break():
                return request.transport.close()
            case End():
                return None
            case Refuse():
                return await send([api.error_event(step)], checked=isinstance(api, _Responses))
            case Finish():
                reason = step.reason
            case Raw(data):
                await response.write(data)
            case float():
                await asyncio.sleep(step)
            case _:
                await send(api.block(step))
    return await send(api.end(reason))


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _arguments(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


class _Messages:
    request_type, event_type = MessageCreateParamsStreaming, RawMessageStreamEvent

    def __init__(self, server, body):
        self.server, self.body = server, body
        self.kinds = []

    def encrypt(self, text, place):
        """Binds thinking to its model and to all that came before it."""
        earlier = [self.body.get("system", []), *(each["content"] for each in self.body["messages"][:place])]
        unmarked = [[block | {"cache_control": None} for block in blocks] for blocks in earlier]
        return self.server.encrypt(self.body["model"], unmarked, text)

    def fault(self):
        messages, awaited, ids = self.body["messages"], [], []
        if [each["role"] for each in messages] != (["user", "assistant"] * len(messages))[: len(messages)]:
            return "roles must take turns"
        if fault := self.unsupported():
            return fault
        if json.dumps(self.body).count('"cache_control"') > 4:
            return "too many breakpoints"
        for place, message in enumerate(messages):
            blocks = message["content"]
            if [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"] != awaited:
                return "each tool_use needs its tool_result in the next message"
            ids += (awaited := [block["id"] for block in blocks if block["type"] == "tool_use"])
            for block in blocks:
                if block["type"] == "text" and not block["text"].strip():
                    return "text blocks must not be blank"
                seal = block.get("signature", block.get("data"))
                if seal is not None and seal != self.encrypt(block.get("thinking"), place):
                    return f"messages.{place}: Invalid `signature` in `thinking` block"
        return "tool_use ids must be unique" if len(ids) != len(set(ids)) else None

    def unsupported(self):
        body, last = self.body, self.body["messages"][-1]
        sampling = [body[name] for name in ("temperature", "top_p") if name in body]
        if sampling and (len(sampling) > 1 or sampling[0] > 1 or "thinking" in body):
            return "these sampling parameters are not allowed"
        is_forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        if is_forced and body.get("thinking", {}).get("type") == "enabled":
            return "Thinking may not be enabled when tool_choice forces tool use."
        if last["role"] == "assistant":
            if "thinking" in body or "4-5" not in body["model"]:
                return "This model does not support assistant message prefill."
            if last["content"][-1]["text"][-1].isspace():
                return "final assistant content cannot end with trailing whitespace"
        return None

    def error(self, refusal):
        return {"type": "error", "error": {"type": refusal.code or "api_error", "message": refusal.message}}

    error_event = error

    def start(self):
        usage = {"input_tokens": FRESH, "output_tokens": 1}
        usage |= {"cache_read_input_tokens": READ, "cache_creation_input_tokens": WRITTEN}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": []}
        return [{"type": "message_start", "message": message | {"usage": usage}}]

    def block(self, step):
        index, place = len(self.kinds), len(self.body["messages"])
        match step:
            case Think(text):
                start = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(text)]
                deltas.append({"type": "signature_delta", "signature": self.encrypt(text, place)})
            case Redacted():
                start, deltas = {"type": "redacted_thinking", "data": self.encrypt(None, place)}, []
            case Call():
                call_id = step.id or f"toolu_{len(self.server.bodies)}_{index}"
                start = {"type": "tool_use", "id": call_id, "name": step.name, "input": {}}
                deltas = [
                    {"type": "input_json_delta", "partial_json": half} for half in _halves(_arguments(step))
                ]
            case _:
                start = {"type": "text", "text": ""}
                deltas = [{"type": "text_delta", "text": half} for half in _halves(step)]
        self.kinds.append(start["type"])
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    def end(self, reason):
        reason = reason or ("tool_use" if "tool_use" in self.kinds else "end_turn")
        usage = {
            "input_tokens": None,
            "output_tokens": OUTPUT,
            "output_tokens_details": {"thinking_tokens": THINKING},
        }
        return [
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ]


class _Responses:
    request_type, event_type = ResponseCreateParamsStreaming, ResponseStreamEvent

    def __init__(self, server, body):
        self.server, self.body = server, body
        self.items = []

    def fault(self):
        items = self.body["input"]
        if self.body.get("store") is not False:
            return "this account stores nothing"
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item.get("type") == "reasoning":
                if item.get("encrypted_content") != self.server.encrypt(self.body["model"], item["id"]):
                    return f"The encrypted content for item {item['id']} could not be verified."
                if "id" not in following:
                    return f"Item '{item['id']}' of type 'reasoning' was provided without its following item."
        calls, outputs = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        return None if calls == outputs and len(calls) == len(set(calls)) else "calls and outputs must pair"

    def error(self, refusal):
        return {"error": {"message": refusal.message, "code": refusal.code}}

    def error_event(self, refusal):
        return self.event("failed", response=self.response(**self.error(refusal)))

    def event(self, kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 0, **fields}

    def response(self, **fields):
        head = {"id": "resp", "object": "response", "created_at": 0, "model": "m", "output": self.items}
        return head | {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []} | fields

    def start(self):
        return [self.event("created", response=self.response())]

    def block(self, step):
        number = f"{len(self.server.bodies)}_{len(self.items)}"
        at = {"item_id": number, "output_index": len(self.items)}
        match step:
            case Think() | Redacted():
                summary = [{"type": "summary_text", "text": step.text}] if isinstance(step, Think) else []
                item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
                item["encrypted_content"] = self.server.encrypt(self.body["model"], item["id"])
                added, at = (
                    item | {"summary": [], "encrypted_content": "unfinished"},
                    at | {"summary_index": 0},
                )
                kind, text = "reasoning_summary_text", "".join(part["text"] for part in summary)
            case Call():
                kind, text = "function_call_arguments", _arguments(step)
                item = {"type": "function_call", "id": f"fc_{number}", "call_id": step.id or f"call_{number}"}
                item |= {"name": step.name, "arguments": text}
                added = item | {"arguments": ""}
            case _:
                kind, text, at = "output_text", step, at | {"content_index": 0, "logprobs": []}
                item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
                item |= {
                    "phase": "final_answer",
                    "content": [{"type": kind, "text": text, "annotations": []}],
                }
                added = item | {"content": []}
        yield self.event("output_item.added", item=added, output_index=len(self.items))
        if isinstance(step, Think):
            yield self.event("reasoning_summary_part.added", part={"type": "summary_text", "text": ""}, **at)
        yield from (self.event(f"{kind}.delta", delta=half, **at) for half in _halves(text) if half)
        yield self.event("output_item.done", item=item, output_index=len(self.items))
        self.items.append(item)

    def end(self, reason):
        prompt = FRESH + READ + WRITTEN
        usage = {"input_tokens": prompt, "output_tokens": OUTPUT, "total_tokens": prompt + OUTPUT}
        usage["input_tokens_details"] = {"cached_tokens": READ, "cache_write_tokens": WRITTEN}
        usage["output_tokens_details"] = {"reasoning_tokens": THINKING}
        response = self.response(usage=usage, incomplete_details=reason and {"reason": reason})
        return [self.event("incomplete" if reason else "completed", response=response)]
