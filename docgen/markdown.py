"""Small pieces of Markdown. A page is a sequence of blocks, which are joined by empty lines."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

Blocks = Iterator[str]


def heading(level: int, text: str) -> str:
    return f"{'#' * level} {text}"


def anchor(title: str) -> str:
    """Returns the fragment that GitHub gives to a heading."""
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def code(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}`"


def codes(values: Iterable[object]) -> str:
    return ", ".join(map(code, values))


def fenced(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def sentences(*parts: str | None) -> str:
    return " ".join(part for part in parts if part)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table without the columns that are empty throughout, or nothing if only one is left."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    used = [column for column in range(len(header)) if any(row[column] for row in cells)]
    if len(used) < 2:
        return ""
    lines = [header, ["---"] * len(header), *cells]
    return "\n".join(f"| {' | '.join(line[column] for column in used)} |" for line in lines)


def below(level: int, text: str) -> str:
    """Shifts the headings of a docstring so that they fall below a heading of this level."""
    pieces = re.split(r"(```.*?```)", text, flags=re.DOTALL)
    marks = re.findall(r"^#+(?= )", "".join(pieces[::2]), re.MULTILINE)
    shift = level + 1 - min(map(len, marks), default=0)
    pieces[::2] = [
        re.sub(r"^#+(?= )", lambda mark: "#" * (len(mark[0]) + shift), prose, flags=re.MULTILINE)
        for prose in pieces[::2]
    ]
    return "".join(pieces)


def section(level: int, title: str, *texts: str) -> Blocks:
    yield heading(level, title)
    yield from (below(level, text) for text in texts)
