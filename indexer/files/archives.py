"""Helpers for reading Office, OpenDocument and EPUB files, which are ZIP archives of XML parts."""

import io
import posixpath
from zipfile import ZipFile

from lxml import etree

from indexer.files.reading import ReadContext, unreadable
from shared.notes.content import text_too_large

_OFFICE_BEFORE_2007 = b"\xd0\xcf\x11\xe0"
# An archive may unpack to this much markup for each byte of text that is allowed, and to its styles.
_MARKUP_PER_TEXT_BYTE, _STYLE_BYTES = 16, 4 * 2**20
_PARSER = etree.XMLParser(resolve_entities=False)


def open_archive(file: bytes, reading: ReadContext) -> ZipFile:
    if file.startswith(_OFFICE_BEFORE_2007):
        raise unreadable(
            "The file is locked with a password, or is in a format from before 2007. "
            "Save it in the present format, without a password."
        )
    archive = ZipFile(io.BytesIO(file))
    markup = sum(part.file_size for part in archive.infolist() if part.filename.endswith(("xml", "html")))
    if markup > _MARKUP_PER_TEXT_BYTE * reading.max_text_bytes + _STYLE_BYTES:
        raise text_too_large(reading.max_text_bytes)
    return archive


def parse_part(archive: ZipFile, part: str) -> etree._Element:
    return etree.fromstring(archive.read(part), _PARSER)


def related_links(archive: ZipFile, part: str, kind: str) -> dict[str, str]:
    """Returns the targets of one kind, such as `hyperlink`, that a part of an Office file links to, by id."""
    folder, name = posixpath.split(part)
    links = posixpath.join(folder, "_rels", f"{name}.rels")
    if links not in archive.namelist():
        return {}
    return {
        link.get("Id", ""): link.get("Target", "")
        for link in parse_part(archive, links)
        if link.get("Type", "").endswith(f"/{kind}")
    }


def related_parts(archive: ZipFile, part: str, kind: str) -> dict[str, str]:
    """Finds the parts of one kind, such as `comments`, that a part of an Office file links to, by link id."""
    return {
        link: posixpath.normpath(posixpath.join(posixpath.dirname(part), target)).lstrip("/")
        for link, target in related_links(archive, part, kind).items()
    }


def attribute(element: etree._Element | None, name: str) -> str:
    """Returns an XML attribute, ignoring its namespace, which differs between Office's format variants."""
    attributes = [] if element is None else element.items()
    return next((str(value) for key, value in attributes if str(key).rpartition("}")[2] == name), "")


def text_of(element: etree._Element) -> str:
    """Joins the runs of text within an element, with a space between paragraphs."""
    paragraphs = element.findall(".//{*}p") or [element]
    return " ".join("".join(run.text or "" for run in each.iter("{*}t", "{*}text")) for each in paragraphs)
