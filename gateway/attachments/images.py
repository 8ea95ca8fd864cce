"""Has a child process check an image and scale it down, so that a gateway never decodes one itself.

The child imports this module too, so it imports little.
"""

import asyncio
import sys
from dataclasses import dataclass
from typing import IO, Literal

import msgspec

from shared.errors import Invalid, TooLarge

_CHILD_SECONDS = 30


@dataclass(slots=True)
class Scaled:
    # The type that the file's bytes have, whatever its name says.
    media_type: str
    scaled_type: str
    tokens: int


Outcome = Scaled | Literal["too_large", "unreadable"]


async def scale_down(file: IO[bytes], max_pixels: int, memory_bytes: int) -> tuple[Scaled, bytes]:
    """Gives the image that is in a file on disk, upright and at a size that models take."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "gateway.attachments.scaling", str(max_pixels), str(memory_bytes)),
        stdin=file,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        output, _ = await asyncio.wait_for(child.communicate(), _CHILD_SECONDS)
    except TimeoutError:
        raise Invalid("unreadable", "The image took too long to read. Send a smaller one.") from None
    finally:
        if child.returncode is None:
            child.kill()
    line, _, scaled = output.partition(b"\n")
    outcome: Outcome = "unreadable" if child.returncode else msgspec.json.decode(line, type=Outcome)
    if outcome == "too_large":
        message = f"An image may have at most {max_pixels:,} pixels. Send a smaller one."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_IMAGE_PIXELS")
    if outcome == "unreadable":
        raise Invalid("unreadable", "The image is damaged, or is not a PNG, JPEG, WebP or GIF.")
    return outcome, scaled
