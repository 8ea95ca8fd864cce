from pathlib import PurePosixPath

from shared.messages import Source
from shared.text import cut

_SNIPPET_BYTES = 1200


def source_of(path: str, revision: int, text: str) -> Source:
    return Source(
        kind="note",
        title=PurePosixPath(path).name,
        path=path,
        revision=revision,
        snippet=cut(text, _SNIPPET_BYTES, "…"),
    )
