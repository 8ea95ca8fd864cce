"""Runs the `input` hooks on an attachment, before it is stored."""

from dataclasses import replace

from shared.chats import Attachment
from shared.plugins.hooks import Screen
from shared.text import estimate_tokens


async def screen_attachment(
    screen: Screen, attachment: Attachment, for_model: bytes
) -> tuple[Attachment, bytes | None]:
    """Screens a file's name, and the text that was read from it. Raises `Blocked`.

    If the text was rewritten, the new text is returned too. It must be stored in place of the file, which
    still holds what the hook took out.
    """
    if not screen.has("input"):
        return attachment, None
    attachment = replace(attachment, name=await screen.text("input", attachment.name))
    read = "" if attachment.is_image else for_model.decode()
    if (text := await screen.text("input", read)) == read:
        return attachment, None
    if not attachment.name.lower().endswith((".txt", ".md")):
        attachment = replace(attachment, name=f"{attachment.name}.txt")
    file = text.encode()
    return replace(attachment, media_type="text/plain", size=len(file), tokens=estimate_tokens(text)), file
