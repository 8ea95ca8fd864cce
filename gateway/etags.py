"""Reads the headers `If-Match` and `If-None-Match`, whose tags here are numbers of revisions or versions."""


def names_version(header: str, version: int | None) -> bool:
    """Tells whether the header lists this version, or `*`. None is a missing thing, and never matches."""
    # A proxy that compresses a response marks its ETag as weak.
    names = {name.strip().removeprefix("W/").strip('"') for name in header.split(",")}
    return version is not None and bool(names & {"*", str(version)})
