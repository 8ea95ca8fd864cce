import asyncio
import subprocess
import sys

import pytest

from anabranch.client.connection import connect_to
from anabranch.client.note_sync import NoteSync
from indexer.reader import ReaderProcess
from shared.errors import Invalid
from tests.gateway.notes.helpers import add_indexer, found, indexed, put, settled, url_of
from tests.gateway.notes.samples import docx, paragraph, pdf
from tests.indexer.documents import drawn_pdf, scanned, typed
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PAGE = """<html><head><meta charset="gbk"><title>Tab</title><style>p {color: red}</style></head>
<body><script>track()</script>
<h1>精排</h1><p>我们最近配置的精排模型是 max_retry &amp; <b>bge</b>。</p></body>"""
ITEMS = [f"bge {number}" for number in range(400)]
PAGE_TEXT = "# 精排\n\n我们最近配置的精排模型是 max_retry & **bge**。"


@pytest.mark.parametrize(
    ("path", "file", "text"),
    [
        ("a.txt", b"# no heading\r\nbge", "# no heading\nbge"),
        ("a.html", PAGE.encode("gb18030"), PAGE_TEXT),
        ("a.HTM", PAGE.encode("utf-16"), PAGE_TEXT),
        ("a.html", b"<title>Tab</title><p>bge", "# Tab\n\nbge"),
        ("a.html", "<ul><li>" + "<li>".join(ITEMS), "* " + "\n* ".join(ITEMS)),
        ("a.html", b"<table><tr><th>a<th>b<tr><td>c<td>bge", "| a | b |\n| --- | --- |\n| c | bge |"),
        ("a.PDF", pdf("First page.", "Then bge."), "First page.\n\f\nThen bge.\n\f\n"),
        ("a.docx", docx(paragraph("计划"), paragraph("Use bge.")), "计划\n\nUse bge."),
        ("a.csv", b"model;size\r\nbge;1,5\r\n", "| model | size |\n| --- | --- |\n| bge | 1,5 |"),
        ("a.py", b"# no heading\nload(bge)", "# no heading\nload(bge)"),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
async def test_each_type_is_read_and_found(user, path, file, text):
    index = await indexed(user, {path: file})
    assert (await user.get(url_of(path)))["text"] == text
    assert await found(user, "bge") == [path] * max(1, index["chunks"])


@pytest.mark.parametrize(
    ("path", "file", "cause"),
    [
        ("open.csv", b'a,b\n1,"2\n3,4', "quotation mark in row 2"),
        ("broken.jpg", b"\xff\xd8\xff", "damaged"),
        ("locked.pdf", pdf("text", locked=True), "password"),
        ("empty.pdf", b"", "not a PDF"),
        ("locked.docx", b"\xd0\xcf\x11\xe0" + bytes(100), "password"),
        ("broken.docx", docx(paragraph("text"))[:-30], "damaged"),
        ("text.docx", b"PK\x03\x04 cut", "damaged"),
        ("blank.html", b"<title>App</title><script>run()</script>", "no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_file_with_no_text_fails_with_its_cause(user, path, file, cause):
    index = await indexed(user, {path: file})
    assert (index["failed"], index["chunks"]) == (1, 0)
    (note,) = (await user.get("/v1/notes"))["items"]
    assert note["status"] == "failed" and cause in note["error"]
    assert not note["error"].endswith(")."), "It names an exception's class."


async def test_a_file_that_is_partly_read_says_so_until_it_is_replaced(user):
    await indexed(user, {"a.html": b'<meta charset="utf-8"><p>quince caf\xe9'})
    (note,) = (await user.get("/v1/notes"))["items"]
    assert (note["status"], await found(user, "quince")) == ("indexed", ["a.html"])
    assert note["unread"] == "Some characters are not in utf-8, which the file declares."

    await indexed(user, {"a.html": "<p>quince café"})
    assert (await user.get("/v1/notes/a.html"))["unread"] is None


async def test_a_guessed_encoding_is_named_for_a_note_and_an_attachment(user):
    await indexed(user, {"a.txt": b"Price: \xa35"})
    note = await user.get("/v1/notes/a.txt")
    assert note["text"] == "Price: £5" and "guessed to be Windows-1252" in note["unread"]
    attached = await user.call("POST", "/v1/attachments", params={"name": "a.txt"}, content=b"Price: \xa35")
    assert attached["unread"] == note["unread"]


async def test_a_scanned_page_is_read_within_the_default_limits(user):
    await indexed(user, {"a.pdf": drawn_pdf(typed("Page one is typed."), scanned("The gate code is 48213"))})
    note = await user.get("/v1/notes/a.pdf")
    assert (note["text"], note["unread"]) == ("Page one is typed.\n\f\nThe gate code is 48213\n\f\n", None)


async def test_a_nested_tag_is_found_by_its_parent(user):
    await indexed(user, {"a.md": "quince #Work/plans", "b.md": "quince #workshop"})
    assert (
        await found(user, "quince", tag="work") == await found(user, "quince", tag="work/plans") == ["a.md"]
    )
    assert [note["tags"] for note in (await user.get("/v1/notes", tag="work"))["items"]] == [["Work/plans"]]
    assert [each["tag"] for each in (await user.get("/v1/note-tags"))["items"]] == ["Work/plans", "workshop"]


def test_no_service_imports_a_reader_before_it_reads():
    readers = ["anydoc", "bs4", "cv2", "lxml", "markdownify", "openpyxl", "pypdfium2", "rapidocr", "tablers"]
    script = "import sys, gateway.app, agent_worker.app, indexer.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "indexer.files.readers" in loaded.split()
    assert set(readers) & set(loaded.split()) == set()


async def test_a_damaged_file_does_not_replace_a_good_one_in_search(user):
    await indexed(user, {"a.pdf": pdf("quince")})
    await indexed(user, {"a.pdf": pdf("medlar")[:200]})
    assert await found(user, "quince", "revision") == [1]
    note = await user.get("/v1/notes/a.pdf")
    assert (note["revision"], note["status"]) == (2, "failed")
    assert "damaged" in note["error"] and "revision 1" in note["error"]

    await user.post("/v1/index/rebuild")
    assert ((await settled(user))["failed"], await found(user, "quince", "revision")) == (1, [1])

    assert (await indexed(user, {"a.pdf": pdf("medlar")}))["failed"] == 0
    assert await found(user, "quince medlar", "text") == ["medlar"]


async def test_a_damaged_file_does_not_bring_a_deleted_note_back_into_search(user):
    await indexed(user, {"a.pdf": pdf("quince")})
    await user.call("DELETE", "/v1/notes/a.pdf")
    await indexed(user, {"a.pdf": b"%PDF-1.4"})
    assert await found(user, "quince") == []
    assert "revision" not in (await user.get("/v1/notes/a.pdf"))["error"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds a process's memory")
async def test_a_file_that_swells_fails_alone(new_notes_stack):
    stack = await new_notes_stack(
        note_read_memory_bytes=256 * 2**20, max_note_text_bytes=20_000, user_note_bytes=10**6
    )
    await add_indexer(stack)
    user, full = stack.user(), stack.user()
    await put(user, "bomb.docx", docx(paragraph("x" * 2**20) * 20))
    await put(user, "bomb.pdf", pdf("text", padding_mib=150))
    await indexed(user, {"long.docx": docx(paragraph("x" * 20_001)), "ok.pdf": pdf("quince")})
    errors = [note["error"] for note in (await user.get("/v1/notes"))["items"]]
    for error, setting in zip(errors, ("TEXT_BYTES", "READ_MEMORY_BYTES", "TEXT_BYTES"), strict=False):
        assert setting in error
    assert await found(user, "quince") == ["ok.pdf"]

    await indexed(full, {"filler.pdf": bytes(990_000), "text.docx": docx(paragraph("x" * 15_000))})
    assert "USER_NOTE_BYTES" in (await full.get("/v1/notes/text.docx"))["error"]


async def test_a_file_that_hangs_fails_alone(new_notes_stack):
    stack = await new_notes_stack(note_read_seconds=2)
    await add_indexer(stack)
    user = stack.user()
    await indexed(user, {"first.md": "Its lanes are started now."})
    await put(user, "slow.html", "<p>x" * 1_000_000)
    await put(user, "ok.md", "quince")
    await eventually(lambda: found(user, "quince"))
    await settled(user)
    assert "NOTE_READ_SECONDS" in (await user.get("/v1/notes/slow.html"))["error"]
    assert (await indexed(user, {"next.pdf": pdf("medlar")}))["failed"] == 1


async def test_escapes_in_front_matter_are_stored_as_text(user):
    await indexed(user, {"a.md": '---\ntitle: "Trip \\ud83d\\ude00 D:\\01"\n---\n'})
    assert await found(user, "trip", "text") == ["# Trip 😀 D:\ufffd1"]
    assert await found(user, "trip", "title") == ["Trip 😀 D:\ufffd1"]


async def test_a_failed_rebuild_leaves_the_chunks_that_serve(user, monkeypatch):
    async def too_slow(*_):
        raise Invalid("unreadable", "Too slow.")

    await indexed(user, {"a.html": "<p>walrus"})
    monkeypatch.setattr(ReaderProcess, "call", too_slow)
    await user.post("/v1/index/rebuild")
    assert ((await settled(user))["failed"], await found(user, "walrus")) == (1, ["a.html"])


async def test_an_old_revision_s_failure_is_not_the_new_one_s(user, monkeypatch):
    call, has_failed = ReaderProcess.call, asyncio.Event()

    async def replaced_meanwhile(self, function, kind, content, *limits):
        if content == "old":
            await put(user, "a.html", "<p>new")
            asyncio.get_running_loop().call_soon(has_failed.set)
            raise Invalid("too_large", "Too many sections.")
        if content == b"<p>new":
            await has_failed.wait()
        return await call(self, function, kind, content, *limits)

    monkeypatch.setattr(ReaderProcess, "call", replaced_meanwhile)
    await put(user, "a.html", "<p>old")
    await asyncio.wait_for(has_failed.wait(), 20)
    assert ((await settled(user))["failed"], await found(user, "new", "text")) == (0, ["new"])


async def test_a_sync_says_what_was_left_out_partly_read_and_failed(user, tmp_path, capsys):
    files = {
        ".gitignore": b"keys.json",
        "keys.json": b"{}",
        "good.csv": b"a;b\n1;2",
        "partly.html": b'<meta charset="utf-8">caf\xe9',
        "broken.pdf": b"%PDF",
        "a.mp4": b"",
        "b.mp4": b"",
        "LICENSE": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    def sync():
        with connect_to(user.url, user.token) as client:
            job = NoteSync(client, tmp_path)
            job.upload()
            job.wait_for_index()
            return job

    job = await asyncio.to_thread(sync)
    capsys.readouterr()
    job.report()

    shown = capsys.readouterr()
    assert shown.out.splitlines() == [
        "Notes: 3 uploaded, 0 unchanged.",
        "Left out 3 files that no reader takes: 2 .mp4, 1 with no ending.",
        "Left out what .gitignore names: keys.json.",
        "Left out what is hidden: .gitignore.",
    ]
    assert shown.err.splitlines() == [
        "1 file only partly read:",
        "  partly.html: Some characters are not in utf-8, which the file declares.",
        "1 problem:",
        "  broken.pdf: The file is not a PDF, or is damaged.",
    ]
