from anabranch.client.turn_view import TurnView
from anabranch_client import models
from anabranch_client.events import EVENT_CLASSES


def delta(text):
    return {"type": "answer_delta", "text": text}


def reset(*contents):
    message = models.MessageView.model_construct
    answers = [message(role="assistant", content=content) for content in contents]
    return {"type": "reset", "messages": [message(role="tool", content="not the answer"), *answers]}


def done(sources=(), finish_reason="stop"):
    result = models.TurnResult.model_construct(
        sources=[models.Source.model_construct(**each) for each in sources],
        finish_reason=finish_reason,
        usage=models.Usage(prompt_tokens=7, completion_tokens=3),
    )
    return {"type": "turn_done", "result": result}


def shown(capsys, *events):
    view = TurnView()
    for event in events:
        view.apply(EVENT_CLASSES[event["type"]].model_construct(**event))
    return capsys.readouterr()


def test_stdout_holds_the_answer_and_its_sources_alone(capsys):
    sources = [{"path": "a.md"}, {"path": "a.md"}, {"path": None, "url": "https://example.com/b"}]
    out, err = shown(
        capsys,
        {"type": "thought_delta", "text": "Hmm"},
        {"type": "tool_call_start", "name": "search_notes", "arguments": {"query": "茶"}},
        delta("Yes, "),
        delta("it is."),
        done(sources),
    )

    assert out == "Yes, it is.\n\nSources:\n  a.md\n  https://example.com/b\n"
    assert err == 'Hmm\n→ search_notes {"query": "茶"}\nTokens: 7 prompt + 3 completion\n'


def test_a_note_that_has_a_url_is_listed_with_it(capsys):
    out = shown(capsys, done([{"path": "a.md", "url": "https://example.com/a"}])).out

    assert out == "\nSources:\n  a.md  https://example.com/a\n"


def test_a_reset_that_extends_the_answer_prints_only_the_rest(capsys):
    assert (
        shown(capsys, delta("One "), reset("One two", " three"), delta("."), done()).out == "One two three.\n"
    )


def test_a_reset_that_takes_text_back_is_marked(capsys):
    out = shown(capsys, delta("Wrong"), reset("Right"), reset("Right!"), done()).out

    assert out == "Wrong\n[The answer starts again.]\nRight!\n"


def test_no_text_of_a_model_or_a_note_steers_the_terminal(capsys):
    escapes = "\x1b]0;title\x07\x9b2J\r\x08"
    out, err = shown(
        capsys,
        {"type": "thought_delta", "text": escapes},
        {"type": "tool_call_start", "name": escapes, "arguments": {escapes: escapes}},
        delta("\x1b"),
        delta("[2J"),
        reset(escapes),
        done([{"path": escapes}]),
        {"type": "error", "code": "model_error", "message": escapes},
    )

    assert "title" in out
    assert (out + err).replace("\n", "").isprintable()


def test_an_answer_that_was_cut_off_says_so(capsys):
    assert "cut off" in shown(capsys, delta("Half"), done(finish_reason="length")).err
