import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_worker.providers.chat.reply import ChatDecoder
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import ModelError, Reply
from agent_worker.providers.reading import MAX_CALLS, MAX_REPLY_SIZE
from shared.events import AnswerDelta, ThoughtDelta
from shared.model_requests.request import Request
from tests.agent_worker.providers.shapes import (
    COUNTS,
    HI,
    PROMPT_GUESS,
    SHAPES,
    STOP,
    Shape,
    event,
    fragment,
    say,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def decode(pieces, **options):
    reply, error = Reply(), None
    decoder = ChatDecoder(reply, taken_ids={"taken"}, prompt_guess=PROMPT_GUESS, **options)
    try:
        for piece in pieces:
            decoder.feed(piece)
        decoder.finish()
    except ProviderError as complaint:
        error = complaint.as_error([], Request([])).code
    except ModelError as failure:
        error = failure.code
    return decoder.deltas, reply, error


def check(shape, pieces):
    deltas, reply, error = decode(pieces, starts_in_thought=shape.starts_in_thought)
    usage = reply.usage
    invented = re.compile("[A-Za-z0-9]{9}")
    assert all(delta.text for delta in deltas)
    assert len({call.id for call in reply.tool_calls}) == len(reply.tool_calls)
    assert shape == Shape(
        shape.events,
        answer="".join(delta.text for delta in deltas if isinstance(delta, AnswerDelta)),
        thought="".join(delta.text for delta in deltas if isinstance(delta, ThoughtDelta)),
        calls=[
            (None if invented.fullmatch(call.id) else call.id, call.function, call.arguments)
            for call in reply.tool_calls
        ],
        broken=len(reply.broken_calls),
        finish=reply.finish_reason,
        usage=usage and (usage.prompt_tokens, usage.completion_tokens, usage.estimated),
        error=error,
        starts_in_thought=shape.starts_in_thought,
    )


def split(whole, cuts):
    return [whole[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(whole)])]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_shape_is_read_rightly_whole_and_byte_by_byte(shape):
    body = shape.body()
    check(shape, [body])
    check(shape, split(body, range(len(body))))


@seeded
@given(st.sampled_from(sorted(SHAPES)), st.data())
def test_the_result_does_not_depend_on_where_the_bytes_are_split(name, data):
    body = SHAPES[name].body()
    check(SHAPES[name], split(body, data.draw(st.lists(st.integers(0, len(body)), max_size=12))))


@seeded
@given(st.lists(st.integers(0, 50), max_size=12))
def test_the_result_does_not_depend_on_where_the_text_is_split(cuts):
    pieces = split(" <think>a<b \ud83d\ude00</th</think>\n\nHi \ud83d\ude00</think>", cuts)
    shape = Shape([*say(*pieces), STOP], answer="Hi 😀</think>", thought="a<b 😀</th")
    check(shape, [shape.body()])


@pytest.mark.parametrize(
    "cached",
    [{"prompt_tokens_details": {"cached_tokens": 5}}, {"prompt_cache_hit_tokens": 5}, {"cached_tokens": 5}],
)
def test_cached_and_reasoning_tokens_are_parts_of_their_wholes(cached):
    usage = COUNTS | cached | {"completion_tokens_details": {"reasoning_tokens": 99}}
    _, reply, _ = decode([event(HI), event(STOP | {"usage": usage})])
    assert (reply.usage.cached_tokens, reply.usage.reasoning_tokens, reply.usage.total_tokens) == (5, 4, 13)


def test_the_wrapping_of_a_long_thought_does_not_count_towards_the_limit():
    block = {"type": "reasoning.text", "text": "word ", "format": "f" * 2000, "index": 0}
    piece = event({"choices": [{"delta": {"reasoning": "word ", "reasoning_details": [block]}}]})
    _, reply, error = decode([*[piece] * (MAX_REPLY_SIZE // 1000), event(STOP)])
    assert error is None
    assert reply.provider_state["message"]["reasoning_details"] == [block | {"text": "word " * 4000}]


@pytest.mark.parametrize(
    "pieces",
    [
        itertools.repeat(event(say("x" * (MAX_REPLY_SIZE // 10))[0]), 11),
        itertools.repeat(event(fragment("f", "x" * (MAX_REPLY_SIZE // 10), id="a")), 11),
        (event(fragment("f", "{}", id=f"c{number}")) for number in range(MAX_CALLS + 1)),
        itertools.repeat(b"x" * MAX_REPLY_SIZE, 7),
    ],
    ids=["text", "arguments", "calls", "one line"],
)
def test_a_reply_that_never_ends_is_refused(pieces):
    assert decode(pieces)[2] == "model_reply_too_large"
