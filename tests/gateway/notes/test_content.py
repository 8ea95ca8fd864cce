import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.notes.content import content_of

pytestmark = pytest.mark.slow

WESTERN = "---\ntags: [café, plan]\n---\n# Zoë’s plan\n\nIt’s £5 – a “naïve” price.\n"
CHINESE = "---\ntags: [模型, 笔记]\n---\n# 精排\n\n我们最近配置的精排模型是bge。\n"
MISJUDGED = pytest.mark.xfail(
    strict=True, reason="chardet gets this right only if it may not choose Korean code pages."
)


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
        *((text, "cp1252") for text in ("don’t", "The fee is £40 a month.", "20 °C")),
        *((text, "gb18030") for text in ("你好", "meeting notes: 精排模型")),
        *((text, "cp1252") for text in ("Price: £5", "5€", "§ 4", "½ cup", "© 2024", "3 × 4")),
        pytest.param("meeting notes: 精排", "gb18030", marks=MISJUDGED),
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


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Prosimy dołączyć paragon oraz opisać usterkę możliwie dokładnie.", "cp1250"),
        ("Prosimy dołączyć paragon oraz opisać usterkę możliwie dokładnie.", "iso8859-2"),
        ("Prašome pridėti čekį ir kuo tiksliau aprašyti gedimą.", "cp1257"),
        ("Заявку на возврат нужно подать в течение недели.", "koi8-r"),
        ("Η αίτηση επιστροφής γίνεται μέσα σε μία εβδομάδα.", "cp1253"),
        ("İade başvurusu yedi gün içinde yapılmalıdır, değil mi?", "cp1254"),
        ("환불 요청은 구매 후 일주일 안에 해 주십시오.", "cp949"),
        ("返品の申し込みは一週間以内にお願いします。", "euc-jp"),
    ],
    ids=lambda value: value if value.isascii() else "",
)
def test_a_sentence_is_enough_to_tell_its_code_page(text, encoding):
    assert read(text.encode(encoding), "a.txt")[0] == text


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("#one and #Two/nested, (see #três-4).\n- #笔记 #ONE", ["one", "Two/nested", "três-4", "笔记"]),
        ("---\ntags: [a]\n---\n#b #a", ["a", "b"]),
        ("# Heading\n## Two\nissue #1984, C#, a#b, \\#c, [d](#d), [[e #f]], <p style='color: #fff'>", []),
        ("`x #a` #b\n```c\n#include <x>\n```\n#c\n\n    #define X\n", ["b", "c"]),
        ("- a\n\n    - nested #b\n~~~\n#c", ["b"]),
    ],
)
def test_tags_in_the_text_count_as_they_do_in_obsidian(text, tags):
    assert read(text.encode())[1] == tags
    assert read(text.encode(), "a.txt")[1] == []


def test_tags_in_the_text_never_get_a_note_refused():
    content = content_of("a.md", f"#{'x' * 101} {' '.join(f'#t{n}' for n in range(150))}".encode(), 10**6)
    assert content.with_given_tags(["given"]).tags == [*(f"t{n}" for n in range(100)), "given"]
