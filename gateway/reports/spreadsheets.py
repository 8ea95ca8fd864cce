"""Reports as CSV files, which a spreadsheet can open without running what a user wrote."""

import asyncio
import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Query, Response

from shared.errors import TooLarge

MAX_ROWS = 100_000

Format = Annotated[
    Literal["json", "csv"], Query(description="A CSV file has the whole report, whatever `limit` is.")
]
ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}


async def csv_file(name: str, columns: Sequence[str], rows: Sequence[Mapping[Any, Any]]) -> Response:
    """Returns the rows as a CSV download. Pass up to `MAX_ROWS + 1`: over `MAX_ROWS` raises `TooLarge`."""
    if len(rows) > MAX_ROWS:
        message = f"The report has over {MAX_ROWS:,} rows. Ask for a shorter time, with `since` and `until`."
        raise TooLarge("report_too_large", message)
    text = await asyncio.to_thread(_as_csv, columns, rows)
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    # Without a byte-order mark, Excel reads the file in the computer's legacy encoding.
    return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)


def _as_csv(columns: Sequence[str], rows: Iterable[Mapping[Any, Any]]) -> str:
    file = io.StringIO()
    # Text is always quoted, or a spreadsheet that splits at semicolons would find cells inside it.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(file).writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return file.getvalue()


def _cell(value: object) -> object:
    match value:
        case str() if value.lstrip().startswith(("=", "+", "-", "@")):
            # A spreadsheet would run this as a formula.
            return f"'{value}"
        case bool():
            return str(value).lower()
        case datetime():
            return value.isoformat()
    return value
