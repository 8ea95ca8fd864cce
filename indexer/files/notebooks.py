"""Reads a Jupyter notebook as Markdown: its text, its code, and the code's textual output."""

import re

import msgspec
from msgspec import Struct

from indexer.files.reading import ReadContext
from shared.text import fenced

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")

# A notebook stores a text whole or as its lines.
_Text = str | list[str]


class _Data(Struct, rename={"plain": "text/plain", "png": "image/png", "jpeg": "image/jpeg"}):
    plain: _Text = ""
    png: _Text = ""
    jpeg: _Text = ""


class _Output(Struct):
    text: _Text = ""
    data: _Data = msgspec.field(default_factory=_Data)
    ename: str = ""
    evalue: str = ""


class _Cell(Struct):
    cell_type: str
    source: _Text = ""
    outputs: list[_Output] = []


class _Notebook(Struct):
    cells: list[_Cell]


def read_notebook(text: str, reading: ReadContext) -> str:
    parts, pictures = [], 0
    for cell in msgspec.json.decode(text, type=_Notebook).cells:
        source = "".join(cell.source)
        parts.append(fenced(source) if cell.cell_type == "code" else source.strip())
        for output in cell.outputs:
            error = output.ename and f"{output.ename}: {output.evalue}"
            parts.append(fenced(_COLOUR_CODE.sub("", "".join(output.text or output.data.plain or error))))
            pictures += bool(output.data.png or output.data.jpeg)
    if pictures:
        reading.unread.append(f"Pictures in the output were left out ({pictures}).")
    return "\n\n".join(filter(None, parts))
