"""Reads an email, in the Internet's format (EML) or Outlook's (MSG), as its headers and its body.

Its attached files are not read. The note's `unread` names them.
"""

import codecs
import email
import email.policy
from collections.abc import Mapping
from email.message import MIMEPart

import webencodings
from oxmsg import Message
from oxmsg.domain.constants import PID_MESSAGE_CODEPAGE

from indexer.files.reading import ReadContext, unreadable
from indexer.files.web_pages import html_as_markdown

# oxmsg calls the code pages of Traditional Chinese and Thai by names that Python does not know.
codecs.register({f"windows_{number}": codecs.lookup(f"cp{number}") for number in (874, 950)}.get)


def read_eml(file: bytes, reading: ReadContext) -> str:
    message = email.message_from_bytes(file.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default)
    texts, attached = [], []
    parts: list[MIMEPart] = [message]
    while parts:
        part = parts.pop()
        if part.get_content_type() == "message/rfc822":
            texts.append(read_eml(next(part.iter_parts()).as_bytes(), reading))
        elif part.get_content_subtype() == "alternative" and (body := part.get_body(("html", "plain"))):
            parts.append(body)
        elif part.is_multipart():
            parts += reversed(list(part.iter_parts()))
        elif part.get_content_type() in ("text/plain", "text/html") and not part.is_attachment():
            content, charset = (
                part.get_payload(decode=True),
                webencodings.lookup(part.get_content_charset("")),
            )
            assert isinstance(content, bytes)
            text = reading.decode(content, charset)
            texts.append(html_as_markdown(text, reading) if part.get_content_subtype() == "html" else text)
        else:
            attached.append(part.get_filename() or part.get_content_type())
    headers = {name: message[name] for name in ("From", "To", "Cc", "Date")}
    return _written(message["Subject"], headers, texts, attached, reading)


def read_msg(file: bytes, reading: ReadContext) -> str:
    try:
        message = Message.load(file)
    except ValueError:
        raise unreadable("The file is not an Outlook message, or is damaged.") from None
    body = message.body or html_as_markdown(message.html_body or "", reading)
    if not body.strip():
        reading.unread.append("The message has no body in plain text or HTML.")
    recipients = ", ".join(
        f"{each.name} <{each.email_address}>".removesuffix(" <>") for each in message.recipients
    )
    sender, recipients = _redecoded(message, message.sender or ""), _redecoded(message, recipients)
    headers = {"From": sender, "To": recipients, "Date": message.sent_date}
    attached = [each.file_name or "a message" for each in message.attachments]
    return _written(_redecoded(message, message.subject), headers, [body], attached, reading)


def _redecoded(message: Message, header: str) -> str:
    """Decodes a header like the body if the file names no code page for it, where oxmsg takes Latin-9."""
    properties = message.properties
    if properties.string_props_are_unicode or properties.int_prop_value(PID_MESSAGE_CODEPAGE):
        return header
    try:
        return header.encode("iso-8859-15").decode(properties.body_encoding)
    except UnicodeError:
        return header


def _written(
    subject: str | None,
    headers: Mapping[str, object],
    texts: list[str],
    attached: list[str],
    reading: ReadContext,
) -> str:
    if attached:
        names = ", ".join(name[:100] for name in attached[:20])
        reading.unread.append(f"Attached files were left out ({len(attached)}): {names}.")
    head = "\n".join(f"{name}: {value}" for name, value in headers.items() if value)
    parts = [subject and f"# {subject}", head, *texts]
    return "\n\n".join(text for part in parts if part and (text := part.replace("\0", "").strip()))
