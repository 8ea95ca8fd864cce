"""OpenDocument, the older Office formats, email, notebooks and subtitles."""

import json
from email.message import EmailMessage

import pytest

from shared.errors import Invalid
from tests.indexer.documents import SAMPLES, read, text
from tests.support.attachments import attach, text_in

STOCK = "| item | count |\n| --- | --- |\n| Lamp | 3 |"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((f"gate.{ending}", "The gate in Łódź opens at six.") for ending in ("doc", "odt", "rtf", "msg")),
        ("gate.odt", "10^6 of H₂ [Comment: Ask first.] O."),
        ("stock.xls", STOCK),
        ("stock.ods", STOCK),
        ("launch.ppt", "Use the side door"),
        ("launch.odp", "Launch\n\f\n\n\f\nUse the side door"),
        ("sign.heic", "Invoice 7731"),
    ],
)
def test_each_sample_gives_its_text(name, expected):
    assert expected in text(name, (SAMPLES / name).read_bytes())


async def test_they_can_be_attached(user, model):
    model.respond = lambda body: "ok"
    ids = [await attach(user, name, (SAMPLES / name).read_bytes()) for name in ("gate.doc", "gate.msg")]
    await user.ask("When?", attachments=[*ids, await attach(user, "a.ndjson", b'{"opens": "at six."}\n')])
    assert text_in(model.requests[0]).count("at six.") == 3


@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("a.doc", r"{\rtf1\ansi Lamp\par}", "Lamp"),
        ("a.doc", "MIME-Version: 1.0\nContent-Type: text/html\n\n<p>Lamp", "Lamp"),
        ("a.xls", "<table><tr><td>item<td>count<tr><td>Lamp<td>3", STOCK),
        ("a.xls", "item\tcount\nLamp\t3", STOCK),
    ],
)
def test_an_export_under_an_office_ending_is_read_as_what_it_is(name, file, expected):
    assert text(name, file) == expected


@pytest.mark.parametrize("name", ["gate.doc", "gate.msg", "stock.ods"])
def test_noise_is_refused(name):
    with pytest.raises(Invalid):
        read(name, bytes(range(256)))


def test_an_email_has_its_body_once_and_names_what_is_attached():
    mail, forwarded = EmailMessage(), EmailMessage()
    mail["Subject"], mail["From"], forwarded["Subject"] = "Tür", "a@example.com", "Earlier"
    mail.set_content("It costs £5.")
    mail.add_alternative("<p>It costs £5.<footer>Ops</footer>", subtype="html", charset="iso-8859-1")
    forwarded.set_content("How much?")
    mail.add_attachment(forwarded)
    mail.add_attachment(b"%PDF", "application", "pdf", filename="bill.pdf")
    found = read("a.eml", mail.as_bytes())
    assert found.text == "# Tür\n\nFrom: a@example.com\n\nIt costs £5.\n\nOps\n\n# Earlier\n\nHow much?"
    assert found.unread == "Attached files were left out (1): bill.pdf."


def test_a_notebook_gives_its_text_code_and_output():
    outputs = [{"text": ["\x1b[1m3", "\n"]}, {"data": {"image/png": "AAAA"}}]
    cells = [{"cell_type": "markdown", "source": ["# Sum"]}]
    cells.append({"cell_type": "code", "source": "# add\n1 + 2", "outputs": outputs})
    found = read("a.ipynb", json.dumps({"cells": cells}))
    assert found.text == "# Sum\n\n```\n# add\n1 + 2\n```\n\n```\n3\n```"
    assert found.unread == "Pictures in the output were left out (1)."


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (
            "a.vtt",
            "WEBVTT\n\nNOTE x\n\n7\n00:00:01.000 --> 00:00:03.000 line:0\n<v Ops>Salt &amp;\n<i>ice</i></v>",
        ),
        ("a.srt", "1\r\n00:00:01,000 --> 00:00:03,000\r\nOps: Salt &\r\nice\r\n\r\n"),
    ],
)
def test_subtitles_are_a_transcript(name, file):
    assert text(name, file) == "[00:00:01] Ops: Salt & ice"
