"""Preprocesses Office, OpenDocument and EPUB markup to keep content that the anydoc library would drop.

That content is superscripts, subscripts, comments, and page headers and footers.
"""

import io
import re
from itertools import groupby
from zipfile import ZipFile

from lxml import etree

from indexer.files import markdown
from indexer.files.archives import attribute, parse_part, related_parts, text_of

_OFFICE_TEXT = re.compile(r"word/(document\d*|footnotes|endnotes)\.xml|ppt/(slides|notesSlides)/[^/]+\.xml")
_BOOK_SCRIPT = re.compile(rb"(<(su[pb])\b[^>/]*>(?:<[^>]+>)*)([^<>]+)")
_WRITE = {"superscript": markdown.raised, "subscript": markdown.lowered}
# anydoc does not say where a slide begins, so a paragraph of this private-use character is put there.
NEW_SLIDE = "\U0010fffd"
_NEW_SLIDE_SHAPE = f"""<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"><txBody>
<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><pPr><buNone/></pPr><r><t>{NEW_SLIDE}</t></r></p>
</txBody></sp>"""
_OPEN_DOCUMENT = "urn:oasis:names:tc:opendocument:xmlns"
_NEW_SLIDE_PAGE = f"""<page xmlns="{_OPEN_DOCUMENT}:drawing:1.0"><frame><text-box>
<p xmlns="{_OPEN_DOCUMENT}:text:1.0">{NEW_SLIDE}</p></text-box></frame></page>"""


def spelled_out(archive: ZipFile) -> bytes:
    """Returns a copy of the archive with superscripts, subscripts and comments rewritten as plain text."""
    copy = io.BytesIO()
    with ZipFile(copy, "w") as target:
        for part in dict.fromkeys(archive.namelist()):
            content = archive.read(part)
            if _OFFICE_TEXT.fullmatch(part):
                # This also rejects damaged markup, which anydoc would silently read only in part.
                content = _spell_out_office_part(archive, part)
            elif part == "content.xml" and content.lstrip(b"\xef\xbb\xbf").startswith(b"<"):
                content = _spell_out_open_document(parse_part(archive, part))
            elif part.endswith(("html", ".htm")):
                content = _BOOK_SCRIPT.sub(_spell_out_book_script, content)
            target.writestr(part, content)
    return copy.getvalue()


def text_beside_the_body(archive: ZipFile) -> list[str]:
    """Returns the headers and footers of a document, and the comments on the slides of a presentation."""
    found = []
    for part in sorted(archive.namelist()):
        if re.fullmatch(r"word/(header|footer)\d*\.xml", part):
            found.append(text_of(parse_part(archive, part)).strip())
        elif re.fullmatch(r"ppt/comments/[^/]+\.xml", part):
            found += [f"[Comment: {text_of(each)}]" for each in parse_part(archive, part).iter("{*}cm")]
    # A footer that holds only the page's number says nothing.
    return [text for text in dict.fromkeys(found) if re.search(r"[^\W\d]", text)]


def _spell_out_office_part(archive: ZipFile, part: str) -> bytes:
    root = parse_part(archive, part)
    _join_paragraphs(root)
    for paragraph in root.iter("{*}p"):
        # An editor splits text into runs at will, so one exponent can be several.
        for position, runs in groupby(paragraph.iterfind(".//{*}r[{*}t]"), _position):
            if position in _WRITE:
                pieces = [piece for run in runs for piece in run.iterfind("{*}t")]
                written = _WRITE[position]("".join(piece.text or "" for piece in pieces))
                for piece in pieces:
                    piece.text, written = written, ""
                    piece.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    comments = {
        attribute(comment, "id"): f" [Comment by {attribute(comment, 'author')}: {text_of(comment)}]"
        for name in related_parts(archive, part, "comments").values()
        for comment in parse_part(archive, name).iter("{*}comment")
    }
    for reference in list(root.iter("{*}commentReference")):
        reference.text = comments.get(attribute(reference, "id"), "").replace(" by :", ":", 1)
        reference.tag = etree.QName(etree.QName(reference).namespace, "t").text
        reference.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    if part.startswith("ppt/slides/"):
        for shapes in root.iterfind("{*}cSld/{*}spTree"):
            shapes.insert(0, etree.fromstring(_NEW_SLIDE_SHAPE))
    return etree.tostring(root, encoding="utf-8")


def _join_paragraphs(root: etree._Element) -> None:
    """Joins to the next paragraph a drop cap, and a paragraph whose end a tracked change took away."""
    marks = (f"{{*}}pPr/{mark}" for mark in ("{*}framePr", "{*}rPr/{*}del", "{*}rPr/{*}moveFrom"))
    joined = {
        next(mark.iterancestors("{*}p"))
        for path in marks
        for mark in root.iterfind(f".//{{*}}p/{path}")
        if not path.endswith("framePr") or attribute(mark, "dropCap") in ("drop", "margin")
    }
    for paragraph in [each for each in root.iter("{*}p") if each in joined]:
        following = next(paragraph.itersiblings("{*}p", "{*}tbl", "{*}sdt"), None)
        if following is not None and following.tag == paragraph.tag:
            start = len(following.findall("{*}pPr"))
            following[start:start] = [each for each in paragraph if each is not paragraph.find("{*}pPr")]
            paragraph.clear()


def _spell_out_open_document(root: etree._Element) -> bytes:
    shifts = {
        attribute(style, "name"): attribute(style.find("{*}text-properties"), "text-position").partition(" ")[
            0
        ]
        for style in root.iter("{*}style")
    }
    for span in root.iter("{*}span"):
        if span.text and (shift := shifts.get(attribute(span, "style-name"), "").strip("0%")):
            span.text = (markdown.lowered if shift.startswith(("sub", "-")) else markdown.raised)(span.text)
    for comment in list(root.iter(f"{{{_OPEN_DOCUMENT}:office:1.0}}annotation")):
        text = " ".join("".join(map(str, each.itertext())) for each in comment.iter("{*}p"))
        name = "span" if next(comment.iterancestors("{*}p", "{*}h"), None) is not None else "p"
        comment.clear(keep_tail=True)
        comment.tag, comment.text = f"{{{_OPEN_DOCUMENT}:text:1.0}}{name}", f" [Comment: {text}] "
    for slide in root.findall("{*}body/{*}presentation/{*}page"):
        slide.addprevious(etree.fromstring(_NEW_SLIDE_PAGE))
    return etree.tostring(root, encoding="utf-8")


def _position(run: etree._Element) -> str:
    """Returns a text run's vertical position, from Word's `vertAlign` or PowerPoint's baseline shift."""
    if shift := attribute(run.find("{*}rPr"), "baseline").strip("0%"):
        return "subscript" if shift.startswith("-") else "superscript"
    return attribute(run.find("{*}rPr/{*}vertAlign"), "val")


def _spell_out_book_script(match: re.Match[bytes]) -> bytes:
    write = markdown.raised if match[2] == b"sup" else markdown.lowered
    return match[1] + write(match[3].decode(errors="replace")).encode()
