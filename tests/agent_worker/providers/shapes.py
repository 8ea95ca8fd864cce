"""Replies as providers really send them, each with what it must be read as."""

import json
from dataclasses import dataclass, field

DONE = b"data: [DONE]\n\n"


@dataclass
class Shape:
    """`events` are chunks, or bytes as they stand. A call's id is None where it has to be invented."""

    events: list
    answer: str = ""
    thought: str = ""
    calls: list = field(default_factory=list)
    broken: int = 0
    finish: str | None = "stop"
    usage: tuple | None = None
    error: str | None = None
    starts_in_thought: bool = False

    def body(self):
        return b"".join(each if isinstance(each, bytes) else event(each) for each in self.events)


def event(chunk):
    return f"data: {json.dumps(chunk)}\n\n".encode()


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def say(*texts):
    return [delta(content=text) for text in texts]


def fragment(name=None, arguments=None, **fields):
    function = {
        key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None
    }
    return delta(tool_calls=[{**fields, "function": function}])


HI, STOP, CALLS = delta(content="Hi"), delta("stop"), delta("tool_calls")
COUNTS = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
PROMPT_GUESS = 100
F, G = ("a", "f", {"x": 1}), ("b", "g", {"y": 2})


def calls(*fragments, expect):
    return Shape([*fragments, CALLS, DONE], calls=expect, finish="tool_calls")


def counted(*events, usage=(9, 4, False)):
    return Shape([*events, DONE], answer="Hi", usage=usage)


def fails(*events, error, answer="Hi"):
    return Shape([HI, *events] if answer else list(events), answer=answer, error=error, finish=None)


NOTHING_TO_SHOW = {
    "azure prompt filter": Shape([{"choices": [], "prompt_filter_results": [{}]}, HI, STOP, DONE], "Hi"),
    "azure late verdict": Shape([HI, STOP, {"choices": [{"content_filter_results": {}}]}, DONE], "Hi"),
    "ping": Shape([{"type": "ping"}, HI, STOP, DONE], "Hi"),
    "nulls": Shape(
        [
            {"choices": None, "usage": None, "error": None},
            {"choices": [{"delta": None, "finish_reason": ""}]},
            delta(role="assistant", content=None, tool_calls=None),
            delta(tool_calls=[{"index": 0, "function": None}]),
            *(HI, STOP, DONE),
        ],
        "Hi",
    ),
}

USAGE = {
    "in a last chunk": counted(HI, STOP, {"choices": [], "usage": COUNTS}),
    "on the finishing chunk": counted(HI, STOP | {"usage": COUNTS}),
    "a running total": counted(HI | {"usage": COUNTS | {"total_tokens": 99}}, STOP | {"usage": COUNTS}),
    "then null": counted(HI | {"usage": COUNTS}, STOP | {"usage": None}),
    "inside the choice": counted(HI, {"choices": [{"finish_reason": "stop", "usage": COUNTS}]}),
    "under groq's key": counted(HI, STOP, {"choices": [], "x_groq": {"usage": COUNTS}}),
    "top level first": counted(HI, STOP, {"usage": COUNTS, "x_groq": {"usage": {"total_tokens": 99}}}),
    "absent": counted(HI, STOP, usage=None),
    "zeros": counted(HI, STOP | {"usage": dict.fromkeys(COUNTS, 0)}, usage=None),
    "no total": counted(HI, STOP | {"usage": {"prompt_tokens": 9, "completion_tokens": 4}}),
    "only a total": counted(HI, STOP | {"usage": {"total_tokens": 13}}, usage=(12, 1, True)),
    "only a completion": counted(
        HI, STOP | {"usage": {"completion_tokens": 3}}, usage=(PROMPT_GUESS, 3, True)
    ),
    "reasoning in the total": counted(
        HI, STOP | {"usage": COUNTS | {"total_tokens": 50}}, usage=(9, 41, False)
    ),
    "nonsense": counted(
        HI,
        STOP | {"usage": {"prompt_tokens": 2**40, "completion_tokens": -1, "total_tokens": "x"}},
        usage=None,
    ),
}

FRAGMENTS = {
    "interleaved": calls(
        fragment("f", '{"x"', index=0, id="a"),
        fragment("g", '{"y"', index=1, id="b"),
        fragment(None, ":1}", index=0),
        fragment(None, ":2}", index=1),
        expect=[F, G],
    ),
    "no index": calls(
        fragment("f", '{"x":', id="a"), fragment(None, "1}"), fragment("g", '{"y":2}', id="b"), expect=[F, G]
    ),
    "index 0 for every call": calls(
        fragment("f", index=0, id="a"),
        fragment(None, '{"x":1}', index=0),
        fragment("g", index=0, id="b"),
        fragment(None, '{"y":2}', index=0),
        expect=[F, G],
    ),
    "indexes with gaps": calls(
        fragment("f", '{"x":1}', index=3, id="a"), fragment("g", '{"y":2}', index=7, id="b"), expect=[F, G]
    ),
    "empty id and name on continuations": calls(
        fragment("f", '{"x":', index=0, id="a"), fragment("", "1}", index=0, id=""), expect=[F]
    ),
    "id and name on every fragment": calls(
        fragment("f", '{"x":', index=0, id="a"), fragment("f", "1}", index=0, id="a"), expect=[F]
    ),
    "name on every fragment": calls(
        fragment("f", '{"x":', index=0, id="a"),
        fragment("f", "1}", index=0),
        fragment("f", "", index=0),
        expect=[F],
    ),
    "a new id with no name": calls(
        fragment("f", '{"x":', index=0, id="a"), fragment(None, "1}", index=0, id="z"), expect=[F]
    ),
    "one id under two indexes": calls(
        fragment("f", '{"x"', index=0, id="a"),
        fragment(None, ":", index=1, id="a"),
        fragment(None, "1}", index=1),
        expect=[F],
    ),
    "two tools with one id": calls(
        fragment("f", '{"x":1}', index=0, id="a"),
        fragment("g", '{"y":2}', index=0, id="a"),
        expect=[F, (None, "g", {"y": 2})],
    ),
    "two calls with one id, interleaved": calls(
        fragment("f", "", index=0, id="a"),
        fragment("f", "", index=1, id="a"),
        fragment(None, '{"x":1}', index=0, id="a"),
        fragment(None, '{"x":2}', index=1, id="a"),
        expect=[F, (None, "f", {"x": 2})],
    ),
    "two equal calls with one id": calls(
        *(fragment("f", '{"x":1}', index=index, id="a") for index in (0, 1)),
        expect=[F, (None, "f", {"x": 1})],
    ),
    "two calls with one id and no index": calls(
        *(fragment("f", '{"x":1}', id="a"), fragment("f", "", id="a"), fragment(None, '{"x":2}')),
        expect=[F, (None, "f", {"x": 2})],
    ),
    "one call that is restated": calls(
        *(fragment("f", text, index=0, id="a") for text in ('{"x":1}', '{"x": 1}', " ", "")), expect=[F]
    ),
    "one id and name under two indexes": calls(
        fragment("f", '{"x":', index=0, id="a"), fragment("f", "1}", index=1, id="a"), expect=[F]
    ),
    "no id at all": calls(
        fragment("f", '{"x":1}', id=""),
        fragment("f", '{"x":2}', id=""),
        fragment("g", id=""),
        expect=[(None, "f", {"x": 1}), (None, "f", {"x": 2}), (None, "g", {})],
    ),
    "no id, and a name ahead of its arguments": calls(
        *(fragment("f", ""), fragment(None, '{"x":1}'), fragment("f", ""), fragment(None, '{"x":2}')),
        expect=[(None, "f", {"x": 1}), (None, "f", {"x": 2})],
    ),
    "an id that is only local": calls(
        fragment("f", "{}", index=0, id="functions.f:0"), expect=[(None, "f", {})]
    ),
    "an id that the history holds": calls(fragment("f", "{}", index=0, id="taken"), expect=[(None, "f", {})]),
    "empty arguments around the real ones": calls(
        fragment("f", "", index=0, id="a"),
        fragment(None, '{"x":1}', index=0),
        fragment(None, "", index=0),
        expect=[F],
    ),
    "no arguments": calls(fragment("f", index=0, id="a"), expect=[("a", "f", {})]),
    "arguments as an object": calls(fragment("f", {"x": 1}, index=0, id="a"), expect=[F]),
    "arguments that need cleaning": calls(
        fragment("f", '{"x":"\ud83d', id="a"),
        fragment(None, '\ude00\n\\u0000\\udc00","y":NaN}'),
        expect=[("a", "f", {"x": "😀\n\ufffd\ufffd", "y": None})],
    ),
    **{
        f"arguments that are {name}": Shape(
            [fragment("f", text, id="a"), CALLS], calls=[("a", "f", {})], broken=1, finish="tool_calls"
        )
        for name, text in {
            "broken": "{x:",
            "a list": "[1]",
            "too deep": '{"a":' * 99 + "1" + "}" * 99,
        }.items()
    },
}

FINISH_REASONS = {
    "stop after calls": Shape([fragment("f", '{"x":1}', id="a"), STOP, DONE], calls=[F]),
    "stop on every chunk": Shape([delta("stop", content="H"), delta("stop", content="i"), DONE], "Hi"),
    "length, then stop": Shape([HI, delta("length"), STOP, DONE], "Hi", finish="length"),
    "length cuts a call": Shape(
        [fragment("f", '{"x":1}', id="a"), fragment("g", "", id="b"), delta("length"), DONE],
        calls=[F, ("b", "g", {})],
        broken=1,
        finish="length",
    ),
    "length with no text": Shape([delta("length", reasoning="hm"), DONE], thought="hm", finish="length"),
    "content filter": Shape([HI, delta("content_filter"), DONE], "Hi", finish="content_filter"),
    "an unknown reason": Shape([HI, delta("eos"), DONE], "Hi", finish="eos"),
    "a refusal": Shape([delta(refusal="No."), STOP, DONE], "No."),
    **{
        f"reason {reason}": fails(delta(reason), DONE, error="model_interrupted")
        for reason in ("error", "insufficient_system_resource", "aborted")
    },
}

DETAIL = {"type": "reasoning.text", "text": "hm", "index": 0}
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
REASONING = {
    "reasoning_content": Shape([delta(reasoning_content="hm"), HI, STOP], "Hi", "hm"),
    "reasoning": Shape([delta(reasoning="hm", content=""), HI, STOP], "Hi", "hm"),
    "both fields": Shape([delta(reasoning="hm", reasoning_content="hm"), HI, STOP], "Hi", "hm"),
    "with details": Shape([delta(reasoning="hm", reasoning_details=[DETAIL]), HI, STOP], "Hi", "hm"),
    "details alone": Shape([delta(reasoning_details=[DETAIL]), HI, STOP], "Hi", "hm"),
    "encrypted": Shape([delta(content="", encrypted_content="opaque"), HI, STOP], "Hi"),
    "blocks": Shape([*say([THINKING], [THINKING, {"type": "text", "text": "H"}], "i"), STOP], "Hi", "hmhm"),
    "split tags": Shape([*say("\n<thi", "nk>h<", "m</th", "ink>", "\n\n", "H", "i"), STOP], "Hi", "h<m"),
    "a thought tag": Shape([*say("<th", "ought>h</think>m</th", "ought>Hi"), STOP], "Hi", "h</think>m"),
    "a thinking tag": Shape([*say("<think", "ing>hm</thinking>\nHi"), STOP], "Hi", "hm"),
    "a tag further on": Shape([*say("Use ", "<think>x</think>"), STOP], "Use <think>x</think>"),
    "almost a tag": Shape([*say(" <thi", "s>"), STOP], " <this>"),
    "ends as a tag might begin": Shape([*say("<th"), STOP], "<th"),
    "a thought never closed": Shape([*say("<think>hm</"), STOP], thought="hm</"),
    "only the closing tag": Shape([*say("hm</think>Hi"), STOP], "Hi", "hm", starts_in_thought=True),
    "both tags all the same": Shape([*say("<think>hm</think>Hi"), STOP], "Hi", "hm", starts_in_thought=True),
}

COMPLETION = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": COUNTS}
FRAMING = {
    "no finish reason": fails(error="model_interrupted"),
    "no finish reason before [DONE]": fails(DONE, error="model_interrupted"),
    "no call of a broken stream": fails(fragment("f", "{}", id="a"), error="model_interrupted"),
    "ends inside an event": fails(event(STOP)[:30], error="model_interrupted"),
    "no last blank line": Shape([HI, event(STOP).strip()], "Hi"),
    "no [DONE]": Shape([HI, STOP], "Hi"),
    "text after [DONE]": Shape([HI, STOP, DONE, HI], "Hi"),
    "a plain body": Shape([json.dumps(COMPLETION, indent=2).encode()], "Hi", usage=(9, 4, False)),
    "a plain error": fails(b'{"error": {"message": "x", "code": 401}}', error="model_auth", answer=""),
    "a plain error in a list": fails(b'[{"error": {"code": 429}}]', error="model_rate_limited", answer=""),
    "a web page": fails(b"<!doctype html>\n<p>Welcome", error="model_bad_reply", answer=""),
    "no body": fails(error="model_interrupted", answer=""),
    "a garbled event": fails(b'data: {"choices": [}\n\n', STOP, error="model_bad_reply"),
    "a field of the wrong type": fails({"choices": "x"}, STOP, error="model_bad_reply"),
    "an error event": fails({"error": {"message": "x", "code": 502}}, STOP, error="model_unavailable"),
    "an error as a string": fails({"error": "x"}, STOP, error="model_unavailable"),
    "an error object": fails({"object": "error", "message": "x", "code": 400}, STOP, error="model_refused"),
    "an error field": fails(b'error: {"message": "x"}\n\n', STOP, error="model_unavailable"),
    "an error in the choice": fails(
        {"choices": [{"error": {"code": 429}}]}, STOP, error="model_rate_limited"
    ),
    "groq's error": fails({"x_groq": {"error": "x"}}, STOP, error="model_unavailable"),
    "too long, in the stream": fails({"error": {"message": "prompt is too long"}}, error="context_too_long"),
    "keep-alives": Shape([b": wait\n\ndata:\n\nevent: ping\n\nid: 1\n\n: wait\n\n", HI, STOP, DONE], "Hi"),
    "CRLF, a BOM, no space": Shape(
        [b"\xef\xbb\xbf" + event(HI).replace(b"\n", b"\r\n").replace(b"data: ", b"data:"), STOP], "Hi"
    ),
}

RAW = 'data: {"choices":[{"delta":{"content":"你\u2028好\x85😀"}}]}\n\n'.encode()
TEXT = {
    "unescaped separators": Shape([RAW, STOP], "你\u2028好\x85😀"),
    "a split pair": Shape([*say("a\ud83d", "\ude00b"), STOP], "a😀b"),
    "a split pair in a thought": Shape(
        [delta(reasoning="\ud83d"), delta(reasoning="\ude00"), STOP], thought="😀"
    ),
    "strays and NUL": Shape([*say("\ude00", "\ud83d", "a\x00", "\ud83d"), STOP], "\ufffd\ufffda\ufffd\ufffd"),
    "bytes that are no UTF-8": Shape([event(HI).replace(b"Hi", b"H\xff"), STOP], "H\ufffd"),
}

SHAPES = NOTHING_TO_SHOW | USAGE | FRAGMENTS | FINISH_REASONS | REASONING | FRAMING | TEXT
