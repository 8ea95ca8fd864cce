"""Collects the encrypted or signed reasoning in a chat completion, which later requests must send back."""

from typing import Any

from agent_worker.providers.chat.chunks import Change

# The fields of a `reasoning_details` block that are streamed in pieces.
READABLE = ("text", "summary")


class ProviderStateFields:
    def __init__(self) -> None:
        self._encrypted: list[str] = []
        self._extra_content: Any = None
        # Each block of `reasoning_details`, and the pieces of its readable fields.
        self._blocks: list[tuple[dict[str, Any], dict[str, list[str]]]] = []

    def add(self, change: Change) -> int:
        """Collects the state in one chunk. Returns roughly how many characters that added."""
        if change.encrypted_content:
            self._encrypted.append(change.encrypted_content)
        self._extra_content = change.extra_content or self._extra_content
        return len(change.encrypted_content or "") + sum(map(self._add_piece, change.reasoning_details or ()))

    def fields(self) -> dict[str, Any]:
        fields = {
            "encrypted_content": "".join(self._encrypted),
            "extra_content": self._extra_content,
            "reasoning_details": [
                block | {name: "".join(pieces) for name, pieces in readable.items()}
                for block, readable in self._blocks
            ],
        }
        return {name: value for name, value in fields.items() if value}

    def _add_piece(self, piece: dict[str, Any]) -> int:
        if not self._continues_a_block(piece):
            self._blocks.append(({}, {}))
        block, readable = self._blocks[-1]
        size = 1
        for name, value in piece.items():
            if name in READABLE and isinstance(value, str):
                readable.setdefault(name, []).append(value)
                size += len(value)
            elif name not in block or (value and value != block[name]):
                block[name] = value
                size += len(name) + len(str(value))
        return size

    def _continues_a_block(self, piece: dict[str, Any]) -> bool:
        # An encrypted block comes whole.
        if not self._blocks or "data" in piece:
            return False
        return all(self._blocks[-1][0].get(key) == piece.get(key) for key in ("type", "index"))
