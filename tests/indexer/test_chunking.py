import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from indexer.files.chunking import cut_into_chunks
from shared.errors import TooLarge
from shared.text import estimate_tokens


def cut(text, tokens=64, kind="markdown"):
    return cut_into_chunks(kind, text, tokens)


def test_chunks_follow_headings_and_carry_them():
    text = "Lead.\n# Go\n## Errors\nWrap them.\n### Panics\nRare.\n## Empty\n\nTests\n-----\nBy table."
    assert cut(text) == [
        "Lead.",
        "# Go\n## Errors\n\nWrap them.",
        "# Go\n## Errors\n### Panics\n\nRare.",
        "# Go\n## Empty",
        "# Go\n## Tests\n\nBy table.",
    ]


def test_a_code_block_stays_whole_and_its_comments_are_no_headings():
    code = "```sh\n# build it\nmake\n\n# run it\n./run --with many --long options\n```"
    prose = "Some words go here. " * 11
    chunks = cut(f"# Setup\n{prose}\n\n{code}\n\n{prose}")
    assert len(chunks) == 3 and code in chunks[1]
    assert all(chunk.startswith("# Setup\n\n") for chunk in chunks)


def test_front_matter_gives_only_a_title_and_broken_front_matter_is_text():
    front = "---\ntitle: Trip\ntags: [a]\nurl: https://example.com/trips/kyoto\n---\n"
    assert cut(f"{front}Kyoto") == ["# Trip\n\nKyoto"]
    assert cut(front) == ["# Trip"]
    assert "tags: [a" in "".join(cut("---\ntags: [a\n---\nKyoto"))


def test_a_pasted_image_is_left_out():
    assert cut(f"See ![map](data:image/png;base64,{'QUJD' * 5000})") == ["See ![map](data:image/png;base64,)"]


@pytest.mark.parametrize("kind", ["markdown", "text"])
@pytest.mark.parametrize("unit", ["word{} ", "第{}句。", "x{}", "line {}\n"])
def test_a_long_text_loses_and_repeats_nothing(kind, unit):
    text = "".join(unit.format(number) for number in range(11_000))
    chunks = cut(text, 256, kind)
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert max(map(estimate_tokens, chunks)) <= 256


PIECES = [
    "# ",
    "### ",
    "```",
    "\n",
    "\n\n",
    "---\n",
    "===",
    "- ",
    "> ",
    "|",
    " ",
    "。",
    "word " * 30,
    None,
    None,
]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=60))
def test_every_character_lands_in_a_chunk_that_fits(pieces):
    marks = [chr(0x4E00 + number) for number, piece in enumerate(pieces) if piece is None]
    chunks = cut("".join(piece or chr(0x4E00 + number) for number, piece in enumerate(pieces)), 32)
    assert all(chunk.strip() and estimate_tokens(chunk) <= 32 for chunk in chunks)
    assert [mark for mark in marks if mark not in "".join(chunks)] == []


def test_too_many_sections_are_refused(monkeypatch):
    monkeypatch.setattr("indexer.files.chunking.MAX_CHUNKS", 100)
    assert len(cut("# a\nb\n" * 100)) == 100
    with pytest.raises(TooLarge):
        cut("# a\nb\n" * 101)


@pytest.mark.parametrize("kind", ["markdown", "csv", "pdf"])
def test_each_chunk_of_a_long_table_begins_with_its_header(kind):
    header, rows = "| part | bin |\n| --- | --- |", [f"| hinge {number} | B7 |" for number in range(200)]
    first, *middle, last = cut("\n".join(["Before.\n", header, *rows, "\nAfter."]), kind=kind)
    assert (first, last) == ("Before.", "After.")
    assert all(chunk.startswith(header) and estimate_tokens(chunk) <= 64 for chunk in middle)
    assert [row for chunk in middle for row in chunk.split("\n")[2:]] == rows


def test_a_row_too_wide_for_a_chunk_has_each_value_beside_its_column():
    rows = [[f"{word}{number}" for number in range(60)] for word in ("name", "value")]
    chunks = cut(f"|{'|'.join(rows[0])}|\n|{'-|' * 60}\n|{'|'.join(rows[1])}|")
    assert "\n".join(chunks).split("\n") == [f"name{number}: value{number}" for number in range(60)]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("rst", "=====\n Go\n=====\n\nErrors\n~~~~~~\nWrap them.\n\nTests\n~~~~~\n\nBy table."),
        ("asciidoc", "= Go\n\n== Errors\nWrap them.\n\n== Tests\nBy table."),
        ("mdx", "import Tabs from '@theme/Tabs';\n\n# Go\n## Errors\nWrap them.\n## Tests\nBy table."),
    ],
)
def test_other_markup_has_its_headings_too(kind, text):
    assert cut(text, kind=kind) == ["# Go\n## Errors\n\nWrap them.", "# Go\n## Tests\n\nBy table."]


@pytest.mark.parametrize(("kind", "text"), [("code", "# a\nb\n# c"), ("asciidoc", "----\n= a\nb\n----")])
def test_code_has_no_headings(kind, text):
    assert cut(text, kind=kind) == [text]


def test_escaped_letters_in_json_can_be_found():
    assert cut(r'["\u7cbe\u6392 \ud83d\ude00", "C:\\u0041"]', kind="json") == [r'["精排 😀", "C:\\u0041"]']
