"""Imports a long PDF and a long sheet at two sizes, and searches meanwhile: `python -m benchmarks.files`."""

import argparse
import asyncio
import io
import random
import re
import statistics
import time
from pathlib import Path

import openpyxl
import psutil
from reportlab.pdfgen.canvas import Canvas

from benchmarks.search.rig import Rig, import_notes, open_rig
from tests.support.client import Client

WORDS = ["pump", "valve", "filter", "pressure", "morning", "hall", "check", "report", "water", "meter"]
chance = random.Random(0)


def sentence(words: int) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def pdf_of(pages: int) -> bytes:
    """Makes pages of 40 lines. Every tenth page also has a ruled table."""
    canvas = Canvas(io.BytesIO())
    for page in range(pages):
        for line in range(40):
            canvas.drawString(60, 790 - 14 * line, sentence(11))
        if page % 10 == 0:
            canvas.grid(list(range(60, 461, 100)), list(range(60, 181, 20)))
            for cell in range(24):
                canvas.drawString(65 + 100 * (cell % 4), 165 - 20 * (cell // 4), sentence(1))
        canvas.showPage()
    return canvas.getpdfdata()


def sheet_of(rows: int) -> bytes:
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("Stock")
    sheet.append(["id", "part", "bin", "count", "price", "remark"])
    for row in range(rows):
        sheet.append([row, sentence(1), f"B{row % 90}", row % 500, row % 1000 / 4, sentence(3)])
    book.save(file)
    return file.getvalue()


async def measure(pages: int, rows: int) -> None:
    files = {f"{count:,} pages.pdf": pdf_of(count) for count in (pages // 4, pages)}
    files |= {f"{count:,} rows.xlsx": sheet_of(count) for count in (rows // 4, rows)}
    print("| File | Read | Found by keywords | Chunks | Reader's memory | Search p95 | Idle p95 | Ratio |")
    print("|---" * 8 + "|")
    async with open_rig() as rig:
        searcher = rig.cluster.user()
        await import_notes(searcher, {"first.md": "\n\n".join(sentence(150) for _ in range(30))})
        idle = p95([await search_ms(searcher) for _ in range(100)])
        for name, file in files.items():
            user = rig.cluster.user()
            importing = asyncio.create_task(import_file(rig, user, name, file))
            times = []
            while not importing.done():
                times.append(await search_ms(searcher))
            busy = p95(times)
            searches = f"{busy:.0f} ms | {idle:.0f} ms | {busy / idle:.2f}"
            print(f"| {name} | {await importing} | {peak_of_readers(rig):.0f} MiB | {searches} |", flush=True)
            await user.call("DELETE", f"/v1/notes/{name}")
            while await rig.sql.fetchval("SELECT count(*) FROM note_tasks"):  # noqa: ASYNC110
                await asyncio.sleep(0.2)


async def import_file(rig: Rig, user: Client, name: str, file: bytes) -> str:
    """Waits until keywords find all of the file. Its vectors follow at the embedder's own rate."""
    started, read = time.perf_counter(), 0.0
    await user.call("PUT", f"/v1/notes/{name}", content=file)
    while not (index := await user.get("/v1/index"))["chunks"]:
        assert not index["failed"], await user.get("/v1/notes")
        if await rig.sql.fetchval("SELECT count(*) FROM note_tasks WHERE kind = 'read'"):
            read = time.perf_counter() - started
        await asyncio.sleep(0.2)
    found = time.perf_counter() - started
    return f"{read:.1f} s | {found:.1f} s | {index['chunks']:,}"


def peak_of_readers(rig: Rig) -> float:
    """Gives the peak resident MiB of the indexer's children that have a cap on their memory."""
    children = psutil.Process(rig.indexer.pid).children()
    readers = [each for each in children if each.rlimit(psutil.RLIMIT_DATA)[0] != psutil.RLIM_INFINITY]
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in readers)
    return max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024


async def search_ms(user: Client) -> float:
    await asyncio.sleep(0.05)
    started = time.perf_counter()
    found = await user.get("/v1/search", q=sentence(6))
    assert found["mode"] == "hybrid" and found["items"]
    return 1000 * (time.perf_counter() - started)


def p95(times: list[float]) -> float:
    return statistics.quantiles(times, n=20, method="inclusive")[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=100_000)
    asyncio.run(measure(**vars(parser.parse_args())))
