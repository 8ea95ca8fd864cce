"""Finds the headings of Markdown, reStructuredText and AsciiDoc.

Each function yields (heading level or 0, line) for every line. Headings are rewritten in Markdown's `#` form.
"""

import re
from collections.abc import Iterator

Lines = Iterator[tuple[int, str]]

_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t\u3000\xa0]+\S")
_UNDERLINE = re.compile(r" {0,3}(=+|-+)[ \t]*$")
_MDX_IMPORT = re.compile(r"""import\b.*["'];?\s*$""")
_RST_RULE = re.compile(r"([!-/:-@[-`{-~])\1+\s*$")
_ASCIIDOC_BLOCK = re.compile(r"(-{4,}|\.{4,}|/{4,}|```)")
_ASCIIDOC_HEADING = re.compile(r"(={1,6})[ \t]+(\S.*)")


def markdown_lines(text: str, *, is_mdx: bool = False) -> Lines:
    lines, fence, underlined = text.split("\n"), "", False
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if underlined:
            underlined = False
        elif fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
            yield 0, line
        elif opening := _FENCE.match(line):
            fence = opening[1]
            yield 0, line
        elif heading := _HEADING.match(line):
            yield len(heading[1]), line
        elif line[:1].isalnum() and not before.strip() and (underline := _UNDERLINE.match(after)):
            underlined = True
            yield _heading(1 if "=" in underline[1] else 2, line)
        elif not (is_mdx and _MDX_IMPORT.match(line)):
            yield 0, line


def rst_lines(text: str) -> Lines:
    """Yields reStructuredText lines with heading levels. Each new underline style is one level deeper."""
    lines = [*text.split("\n"), "", ""]
    levels: dict[tuple[str, bool], int] = {}
    number = 0
    while number < len(lines) - 2:
        is_overlined = bool(_RST_RULE.match(lines[number])) and lines[number] == lines[number + 2]
        title, rule = lines[number + is_overlined : number + is_overlined + 2]
        is_title = title.strip() and (is_overlined or not title[0].isspace()) and not _RST_RULE.match(title)
        if is_title and _RST_RULE.match(rule) and len(rule) >= min(len(title.strip()), 4):
            yield _heading(levels.setdefault((rule[0], is_overlined), len(levels) + 1), title)
            number += 2 + is_overlined
        else:
            yield 0, lines[number]
            number += 1


def asciidoc_lines(text: str) -> Lines:
    block = ""
    for line in text.split("\n"):
        if block:
            block = "" if line.rstrip() == block else block
        elif heading := _ASCIIDOC_HEADING.match(line):
            yield _heading(len(heading[1]), heading[2])
            continue
        elif opening := _ASCIIDOC_BLOCK.match(line):
            block = opening[1]
        yield 0, line


def _heading(level: int, title: str) -> tuple[int, str]:
    return level, f"{'#' * level} {title.strip()}"
