"""The pages of the file types that notes may have, and of the export format."""

import ast

import msgspec

from agent_worker.portability import layout
from docgen.markdown import Blocks, codes, section
from docgen.schemas import Schemas, classes_in
from docgen.source import details, doc, find
from shared.notes.paths import FILE_TYPES, PLAIN_TYPES


def file_types_page() -> Blocks:
    yield from section(1, "File types", details("indexer.files"))
    yield from section(2, "Plain text", _endings(*PLAIN_TYPES), details("shared.notes.encodings"))
    for case in ast.walk(ast.parse(find("indexer.files.readers._read").source)):
        if isinstance(case, ast.match_case) and isinstance(reader := case.body[0], ast.ImportFrom):
            kinds = [str(each.value) for each in ast.walk(case.pattern) if isinstance(each, ast.Constant)]
            title = str(reader.module).rpartition(".")[2].replace("_", " ").capitalize()
            yield from section(2, _TITLES.get(title, title), _endings(*kinds), doc(str(reader.module)))


_TITLES = {"Pdf": "PDF", "Ocr": "Images", "Delimited": "Delimited text"}


def _endings(*kinds: str) -> str:
    return codes(ending for ending, kind in FILE_TYPES.items() if kind in kinds)


def export_format_page() -> Blocks:
    yield from section(1, "Export format", details(layout.__name__))
    yield f"This is version {layout.VERSION} of the format. A field with `?` may be left out."
    roots = [
        layout.Manifest,
        layout.ChatRecord,
        layout.NoteRecord,
        layout.MemoryRecord,
        layout.ScheduleRecord,
    ]
    references, by_name = msgspec.json.schema_components(roots)
    schemas = Schemas(by_name, classes_in(*roots))
    yield from section(2, "Records")
    for name in dict.fromkeys(
        [*(each.__name__ for each in roots), *schemas.reachable_from(list(references))]
    ):
        yield from schemas.describe(3, name)
    importing = "agent_worker.portability.importing"
    yield from section(2, "Imports", details(importing))
    yield from section(3, "From ChatGPT", doc(f"{importing}.chatgpt"))
    yield from section(3, "From Claude", doc(f"{importing}.claude"))
