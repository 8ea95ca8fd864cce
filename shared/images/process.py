"""Validates and scales down images in a child process, so that a service never decodes one itself."""

from typing import IO

from shared.errors import Invalid, TooLarge
from shared.images.scaling import Scaled, scale_stdin
from shared.process import Caps, Child, ChildDied, ChildTimedOut
from shared.settings.limits import Limits

# Each further thread would hold rows of its own, so the memory needed would depend on the number of cores.
_ONE_THREAD = {"VIPS_CONCURRENCY": "1", "MALLOC_ARENA_MAX": "1"}


async def scale_down(file: IO[bytes], limits: Limits) -> Scaled:
    """Returns the image in the file, rotated upright and scaled down to a size that models accept."""
    caps = Caps(limits.image_memory_bytes, cpu_seconds=30, seconds=60, niceness=10, environment=_ONE_THREAD)
    try:
        # Each image has a new process, so one that corrupts the decoder cannot reach another user's.
        async with Child(caps, stdin=file) as child:
            outcome = await child.call(scale_stdin, limits.max_image_pixels)
    except ChildTimedOut:
        raise Invalid("unreadable", "The image took too long to read. Send a smaller one.") from None
    except ChildDied:
        message = "The image is damaged, or takes too much memory to read."
        raise Invalid("unreadable", message, setting="ANABRANCH_IMAGE_MEMORY_BYTES") from None
    if outcome == "too_many_pixels":
        message = f"An image may have at most {limits.max_image_pixels:,} pixels. Send a smaller one."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_IMAGE_PIXELS")
    if outcome == "out_of_memory":
        advice = "Send a smaller one, or a PNG or JPEG that is neither interlaced nor progressive."
        message = f"The image takes too much memory to read. {advice}"
        raise TooLarge("too_large", message, setting="ANABRANCH_IMAGE_MEMORY_BYTES")
    if outcome == "unreadable":
        raise Invalid("unreadable", "The image is damaged, or is not a PNG, JPEG, WebP, GIF or HEIC.")
    return outcome
