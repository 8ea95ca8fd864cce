import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.notes.content import content_of

WESTERN = "---\ntags: [café, plan]\n---\n# Zoë’s plan\n\nIt’s £5 – a “naïve” price.\n"
CHINESE = "---\ntags: [模型, 笔记]\n---\n# 精排\n\n我们最近配置的精排模型是bge。\n"


def read(file, path="a.md"):
    content = content_of(path, file, 10**6)
    return content.text, content.tags


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, each) for text in (WESTERN, CHINESE) for each in ("utf-8-sig", "utf-16", "utf-16-be")),
        (WESTERN, "cp1252"),
        (CHINESE, "gb18030"),
    ],
    ids=lambda value: {WESTERN: "western", CHINESE: "chinese"}.get(value, value),
)
def test_a_file_as_it_is_saved_reads_like_a_clean_one(text, encoding, line_end):
    assert read(text.replace("\n", line_end).encode(encoding), "A.MD") == (text, read(text.encode())[1])
    assert len(read(text.encode())[1]) == 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            (text, "utf-8")
            for text in ("", "£", "→←↑↓ ±×÷", "ÀÉÎÕÜ", "😀", "\x1b[31mred", "x" * 300_000 + "é")
        ),
        *((text, "cp1252") for text in ("don’t", "Price: £5", "20 °C")),
        *((text, "gb18030") for text in ("你好", "meeting notes: 精排")),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_few_characters_are_enough(text, encoding):
    assert read(text.encode(encoding))[0] == text


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\x00\r\ufeff")))
def test_utf_8_is_never_taken_for_anything_else(text):
    assert read(text.encode(), "a.txt")[0] == text


def test_nul_is_replaced():
    assert read(b"a\x00b")[0] == "a\ufffdb"


@pytest.mark.parametrize(
    ("block", "tags"),
    [
        ("tags:\n  - a\n  - b", ["a", "b"]),
        ("Tags: a, b，c", ["a", "b", "c"]),
        ('tags: "#a #b"', ["a", "b"]),
        ("tags: [no, 1.10, 2024, No]", ["no", "1.10", "2024"]),
        ("tags:", []),
        ("tags: [[a], {b: c}]", []),
        ("tags: [a", []),
        ("title: a: b\ntags: [a]", []),
        ("tags: " + "[" * 5000, []),
        ('tags: ["\\UFFFFFFFF"]', []),
        ('tags: ["a\\0"]', ["a\ufffd"]),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_front_matter_gives_tags_or_stays_text(block, tags):
    text = f"---\n{block}\n---\nBody"
    assert read(text.encode()) == (text, tags)
