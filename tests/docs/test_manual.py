"""The manual's links lead somewhere, its index is whole, and it stays short."""

import os
import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from docgen import FOLDER, ROOT
from docgen.markdown import anchor

DOCS = ROOT / "docs"
MOST_WORDS = 20_000
BUILT = {"node_modules", "__pycache__", "dist", "build"}
MARKDOWN = MarkdownIt("commonmark").enable("table")
PAGE_NAME = re.compile(r"(?<![\w/.-])docs/[\w/-]+\.md(?:#[\w-]+)?")


@cache
def project_files():
    found = []
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [
            each for each in subfolders if each in (".ci", ".github") or not (each[0] == "." or each in BUILT)
        ]
        found += [Path(folder, name) for name in names]
    return sorted(found)


def pages():
    return [path for path in project_files() if path.suffix == ".md"]


@cache
def tokens_of(page):
    return MARKDOWN.parse(page.read_text(encoding="utf-8"))


@cache
def anchors_of(page):
    tokens = tokens_of(page)
    titles = Counter(
        anchor("".join(each.content for each in inline.children))
        for opening, inline in pairwise(tokens)
        if opening.type == "heading_open"
    )
    return {f"{title}-{n}" if n else title for title, count in titles.items() for n in range(count)}


def links_of(page):
    inlines = [each for token in tokens_of(page) for each in token.children or ()]
    links = [each.attrs.get("href") or each.attrs.get("src") for each in inlines]
    return [unquote(link) for link in links if link and not urlsplit(link).scheme]


def target_of(link, source):
    path = link.partition("#")[0]
    return (source.parent / path).resolve() if path else source


def resolves(link, source):
    target, fragment = target_of(link, source), link.partition("#")[2]
    return target.exists() and (not fragment or (target.suffix == ".md" and fragment in anchors_of(target)))


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `POST /a_b` route\n## Twice\n## Twice\n```sh\n# Comment\n[code](nowhere.md)\n```\n"
        "[a](#the-post-a_b-route) [b](page.md#twice-1) [c](https://example.com/x)\n\n"
        "| d |\n|---|\n| [e](#comment) [f](#twice-2) ![g](gone.png) |\n"
    )
    assert [link for link in links_of(page) if not resolves(link, page)] == [
        "#comment",
        "#twice-2",
        "gone.png",
    ]


def test_every_relative_link_resolves():
    links = [(page, link) for page in pages() for link in links_of(page)]
    assert len(links) > 300
    assert [f"{page.relative_to(ROOT)}: {link}" for page, link in links if not resolves(link, page)] == []


def test_every_page_that_is_named_outside_the_manual_exists():
    # Tests make up paths of notes, and one that reads a missing page fails by itself.
    sources = [
        path for path in project_files() if path.suffix != ".md" and ROOT / "tests" not in path.parents
    ]
    named = [
        (path, name)
        for path in sources
        for name in PAGE_NAME.findall(path.read_text(encoding="utf-8", errors="replace"))
    ]
    assert len(named) > 5
    missing = [f"{path.relative_to(ROOT)}: {name}" for path, name in named if not resolves(name, DOCS)]
    assert missing == []


def test_the_index_links_to_every_page():
    index = DOCS / "README.md"
    linked = {index, *(target_of(link, index) for link in links_of(index))}
    assert [page for page in DOCS.rglob("*.md") if page not in linked] == []


def test_the_written_pages_stay_short():
    written = [
        page
        for page in pages()
        if (page.name == "README.md" or DOCS in page.parents)
        and not {FOLDER, ROOT / "tests"} & set(page.parents)
    ]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in written) <= MOST_WORDS
