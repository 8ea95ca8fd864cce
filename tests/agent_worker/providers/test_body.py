import copy
import json
import re
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from agent_worker.providers.chat.reply import ChatDecoder
from agent_worker.providers.model import Reply
from agent_worker.tools.current_time import current_time
from anabranch.testing.history import fault_in_history
from shared.chats import Attachment, Message, Text, ToolCall
from shared.model_requests.chat import request_body
from shared.model_requests.chat_rules import rules_for
from shared.model_requests.request import Request
from shared.model_requests.writing import origin_of
from shared.settings import Settings
from tests.agent_worker.providers.messages import said
from tests.agent_worker.providers.sdk_types import fault_in
from tests.agent_worker.providers.shapes import CALLS, delta, event, fragment

OPENAI = "https://api.openai.com/v1"
ARK = "https://ark.cn-beijing.volces.com/api/v3"
DEEPSEEK = "https://api.deepseek.com"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
GROQ = "https://api.groq.com/openai/v1"
KIMI = "https://api.moonshot.cn/v1"
MISTRAL = "https://api.mistral.ai/v1"
OLLAMA = "http://localhost:11434/v1"
OPENROUTER = "https://openrouter.ai/api/v1"
QUESTION = said("user", "q")


def model_at(url=OPENAI, **fields):
    return Settings(models={"m": {"base_url": url, **fields}}).model_catalogue()["m"]


def body_for(messages, model=None, tools=(current_time,), **request):
    model = model or model_at()
    return json.loads(request_body(Request(messages, tools, **request), model, rules_for(model)))


def asks(*ids, name="f", **fields):
    return said("assistant", "", tool_calls=[ToolCall(each, name, {"x": 1}) for each in ids], **fields)


def result(call_id, content="r"):
    return said("tool", content, tool_call_id=call_id)


def texts(body):
    return [(message["role"], message["content"]) for message in body["messages"]]


def test_nothing_is_sent_that_was_not_set():
    assert body_for([QUESTION], tools=(), params={"temperature": None}) == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [{"role": "user", "content": "q"}],
    }


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        (model_at(OPENAI), 50, {"max_completion_tokens": 50}),
        (model_at("https://x.openai.azure.com/openai/v1"), 50, {"max_completion_tokens": 50}),
        (model_at("https://x.services.ai.azure.com/openai/v1/"), 50, {"max_completion_tokens": 50}),
        (model_at("https://x.cognitiveservices.azure.com/openai/v1"), 50, {"max_completion_tokens": 50}),
        (model_at("https://eastus.api.cognitive.microsoft.com/openai/v1"), 50, {"max_completion_tokens": 50}),
        (model_at(ARK, max_output_tokens=20), 50, {"max_tokens": 20}),
        (model_at(ARK, max_tokens_field="max_completion_tokens"), 50, {"max_completion_tokens": 50}),
        (model_at(OLLAMA, max_output_tokens=20), None, {"max_tokens": 20}),
    ],
)
def test_one_ceiling_is_sent_under_the_providers_name(model, asked, sent):
    body = body_for([QUESTION], model, params={"max_tokens": asked})
    assert {name: value for name, value in body.items() if name.startswith("max_")} == sent


def test_the_operator_can_pin_or_drop_a_parameter():
    model = model_at(KIMI, extra_body={"temperature": 1}, ignored_params=["top_p"])
    body = body_for([QUESTION], model, params={"temperature": 0.2, "top_p": 0.5, "presence_penalty": 1})
    assert (body["temperature"], body.get("top_p"), body["presence_penalty"]) == (1, None, 1)


def test_the_last_round_forbids_calls_in_a_way_that_the_provider_heeds():
    history = [QUESTION, asks("a"), result("a")]
    assert body_for(history, may_call_tools=False)["tool_choice"] == "none"
    assert not {"tools", "tool_choice"} & body_for(history, model_at(OLLAMA), may_call_tools=False).keys()


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        (model_at(DEEPSEEK), ["said", "", "called", "(none)"]),
        (model_at(KIMI), [None, None, "called", "(none)"]),
        (model_at(GROQ), [None] * 4),
        (model_at(MISTRAL), [None] * 4),
        (model_at("https://proxy.example", provider="deepseek"), ["said", "", "called", "(none)"]),
        (model_at(DEEPSEEK, send_reasoning="never"), [None] * 4),
    ],
)
def test_reasoning_goes_back_by_the_providers_rule(model, sent):
    answers = [said("assistant", "a", reasoning="said"), QUESTION, said("assistant", "b"), QUESTION]
    history = [QUESTION, *answers, asks("a", reasoning="called"), result("a"), asks("b"), result("b")]
    messages = body_for(history, model)["messages"]
    assert [each.get("reasoning_content") for each in messages if each["role"] == "assistant"] == sent


def replayed(chunks, made_by, sent_to):
    reply = Reply()
    decoder = ChatDecoder(reply)
    decoder.feed(b"".join(map(event, [*chunks, CALLS])))
    decoder.finish()
    stored = json.loads(json.dumps(reply.provider_state)) | {"origin": origin_of(made_by)}
    entry = said("assistant", "", tool_calls=reply.tool_calls, provider_state=stored)
    return body_for([QUESTION, entry], sent_to)["messages"][1]


SIGNATURE = {"google": {"thought_signature": "opaque"}}
BLOCK = {"type": "reasoning.text", "index": 0}
ENCRYPTED = {"type": "reasoning.encrypted", "index": 0, "data": "opaque"}
OPAQUE = {
    ARK: [delta(encrypted_content="opaque"), fragment("f", id="a")],
    GEMINI: [fragment("f", id="a", extra_content=SIGNATURE), fragment("f", id="b")],
    OPENROUTER: [
        delta(reasoning_details=[BLOCK | {"text": "h"}]),
        delta(reasoning_details=[BLOCK | {"text": "m"}, BLOCK | {"signature": "s"}]),
        delta(reasoning_details=[ENCRYPTED, ENCRYPTED]),
        fragment("f", id="a"),
    ],
}


def test_opaque_state_goes_back_as_it_came():
    ark, gemini, router = (replayed(chunks, model_at(url), model_at(url)) for url, chunks in OPAQUE.items())
    assert ark["encrypted_content"] == "opaque"
    assert [call.get("extra_content") for call in gemini["tool_calls"]] == [SIGNATURE, None]
    assert router["reasoning_details"] == [BLOCK | {"text": "hm", "signature": "s"}, ENCRYPTED, ENCRYPTED]


def test_a_signature_on_a_text_delta_goes_back_on_the_message():
    chunks = [delta(extra_content=SIGNATURE), fragment("f", id="a")]
    assert replayed(chunks, model_at(GEMINI), model_at(GEMINI))["extra_content"] == SIGNATURE


@pytest.mark.parametrize("url", OPAQUE)
def test_opaque_state_goes_to_no_other_model(url):
    for other in (model_at(url, id="another"), model_at(OPENAI)):
        assert "opaque" not in json.dumps(replayed(OPAQUE[url], model_at(url), other))


def test_gemini_gets_its_placeholder_on_a_call_made_elsewhere():
    first, second = body_for([QUESTION, asks("a", "b")], model_at(GEMINI))["messages"][1]["tool_calls"]
    assert first["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert "extra_content" not in second


@pytest.mark.parametrize("asked", [{}, {"tools": ()}, {"may_call_tools": False}])
def test_openais_own_types_accept_a_request_with_everything(asked):
    picture = Message("user", [Text("And this?"), Attachment(uuid4(), media_type="image/png", data=b"png")])
    history = [said("system", "Be brief."), QUESTION, asks("a"), result("a"), said("assistant", "A"), picture]
    params = {
        "temperature": 1.5,
        "top_p": 0.5,
        "frequency_penalty": 1,
        "presence_penalty": 1,
        "max_tokens": 9,
    }

    body = body_for(history, params=params, output_schema={"type": "object"}, **asked)

    assert fault_in(body, CompletionCreateParamsStreaming) is None
    assert (body["messages"][-1]["content"][0]["type"], body["response_format"]["type"]) == (
        "image_url",
        "json_schema",
    )
    assert fault_in(body | {"stream_options": {"usage": True}}, CompletionCreateParamsStreaming)


def test_mistral_gets_ids_of_nine_characters_and_no_stream_options():
    body = body_for([QUESTION, asks("call_1"), result("call_1")], model_at(MISTRAL))
    assert re.fullmatch("[A-Za-z0-9]{9}", body["messages"][2]["tool_call_id"])
    assert fault_in_history(body) is None
    assert "stream_options" not in body


def test_empty_messages_go_and_neighbours_merge():
    history = [
        said("system", "s"),
        QUESTION,
        said("assistant", " "),
        said("system", "t"),
        said("user", "u"),
    ]
    assert texts(body_for(history)) == [("system", "s\n\nt"), ("user", "q\n\nu")]


def test_results_are_put_in_order_and_filled_in():
    body = body_for([QUESTION, asks("a", "b", "c"), result("c", "C"), result("stray"), result("a", "A")])
    assert [text for _, text in texts(body)[2:]] == [
        "A",
        "The call was interrupted. Its outcome is unknown.",
        "C",
    ]


def test_a_name_that_the_model_made_up_cannot_break_later_requests():
    [call] = body_for([QUESTION, asks("a", name="multi.use 工具")])["messages"][1]["tool_calls"]
    assert call["function"] == {"name": "multi_use___", "arguments": '{"x":1}'}


@pytest.mark.parametrize("without", [{"tools": ()}, {"model": model_at(tools=False)}])
def test_without_tools_their_history_is_text(without):
    body = body_for([QUESTION, asks("a"), result("a", "noon")], **without)
    assert "tools" not in body
    assert texts(body)[1:] == [
        ("assistant", '[Used the tool f with {"x":1}]'),
        ("user", "[Output of the tool f, not written by the user]\nnoon"),
    ]


words, ids = st.sampled_from(["", " ", "one", "two"]), st.sampled_from("abc")
entries = st.one_of(
    st.builds(said, st.sampled_from(["system", "user", "assistant"]), words),
    st.lists(ids, min_size=1, max_size=3).map(lambda each: asks(*each)),
    st.builds(result, ids, words),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(entries, max_size=10), st.sampled_from([model_at(), model_at(MISTRAL), model_at(tools=False)])
)
def test_any_history_is_made_acceptable_and_loses_no_text(history, model):
    before = copy.deepcopy(history)
    body = body_for(history, model)
    assert fault_in_history(body) is None
    assert fault_in(body, CompletionCreateParamsStreaming) is None
    assert history == before
    said = " ".join(text or "" for _, text in texts(body))
    assert said.count("two") >= sum(each.text == "two" for each in history if each.role != "tool")


def test_an_output_schema_is_enforced_only_where_tools_can_still_be_called():
    schema = {"type": "object"}

    def enforced(url, **request):
        body = body_for([QUESTION], model_at(url), output_schema=schema, **request)
        return body.get("response_format", {}).get("json_schema", {}).get("schema")

    assert [enforced(OPENAI), enforced(GROQ), enforced(GROQ, may_call_tools=False)] == [schema, None, schema]
