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


def test_front_matter_gives_a_title_and_broken_front_matter_is_text():
    assert cut("---\ntitle: Trip\ntags: [a]\nwith: [Ann, Bo]\n---\nKyoto") == [
        "# Trip\n\nKyoto",
        "# Trip\n\nwith: Ann, Bo",
    ]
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
