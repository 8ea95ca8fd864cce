import pytest

from shared.chats import Source
from shared.chats.citations import citation_of, citations_in


def note(path, **fields):
    return Source(kind="note", title=path, snippet="", path=path, **fields)


A, DRAFT, LIST = note("a.md"), note("[draft] a.md"), note("a.md, b.md.txt")
SECOND, NINTH, READ = note("m.pdf", page=2), note("m.pdf", page=9), note("r.pdf", page=1, span=(0, 9000))
WEB = Source(kind="web", title="Rivers", snippet="", url="https://example.com/r?a=1,2")
SEEN = [A, DRAFT, LIST, SECOND, NINTH, READ, WEB]


@pytest.mark.parametrize(
    ("written", "cited"),
    [
        *((citation_of(source), [source]) for source in SEEN),
        ("[Source:a.md]", [A]),
        ("[来源：a.md、m.pdf]", [A, SECOND]),
        ("[sources: `a.md`, none.md; source: m.pdf p. 9 and a.md]", [A, NINTH]),
        ("[source: r.pdf, page 4]", [READ]),
        ("[source: m.pdf, page 3]", []),
        ("[source: data.md]", []),
        ("[source: a.mdx]", []),
        ("[a.md]", []),
        ("[source: a.md", []),
    ],
)
def test_a_citation_names_what_was_seen(written, cited):
    text = f"😀 So it is {written}."
    found = list(citations_in(text, SEEN))
    assert [each.source for each in found] == cited
    assert all(text[each.start : each.end] == written for each in found)
