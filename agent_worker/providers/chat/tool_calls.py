"""Puts tool calls together from their fragments."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import msgspec

from agent_worker.providers.chat.chunks import Fragment, Function
from agent_worker.providers.model import Reply, new_call_id
from shared.messages import ToolCall
from shared.text import clean, clean_json

# An id that every provider takes back.
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_MAX_NAME = 128
_MAX_DEPTH = 32
_CUT_SHORT = "The reply reached its token limit before the arguments were complete. Send shorter ones."
_NO_OBJECT = "The arguments are not a JSON object. Call again with valid JSON."


@dataclass(slots=True)
class _Draft:
    index: int | None = None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Any = None

    def is_complete(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and self.arguments() is not None

    def restates(self, earlier: list["_Draft"]) -> bool:
        """Whether this only repeats the name, or all, of an earlier call, as some providers do."""
        is_blank = not any(map(str.strip, self.pieces))
        if not self.id:
            return is_blank and bool(earlier) and self.name == earlier[-1].name
        return any(
            (each.index, each.id, each.name) == (self.index, self.id, self.name)
            and (is_blank or each.arguments() == self.arguments())
            for each in earlier
        )

    def arguments(self) -> dict[str, Any] | None:
        try:
            # Not strict: models put raw line breaks into strings.
            value = json.loads("".join(self.pieces).strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            return None
        return storable(value) if isinstance(value, dict) else None


class Calls:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._by_id: dict[str, _Draft] = {}
        self._by_index: dict[int | None, _Draft] = {}

    def __len__(self) -> int:
        return len(self._drafts)

    def add(self, fragment: Fragment) -> int:
        """Returns how many characters of arguments it brought, and one for itself."""
        function = fragment.function or Function()
        draft = self._continued(fragment, function)
        if draft is None:
            self._drafts.append(draft := _Draft())
        draft.index = fragment.index
        self._by_index[draft.index] = draft
        if fragment.id and not draft.id:
            draft.id = fragment.id
            self._by_id[draft.id] = draft
        draft.name = draft.name or function.name or ""
        draft.extra_content = fragment.extra_content or draft.extra_content
        if function.arguments in (None, ""):
            return 1
        piece = function.arguments if isinstance(function.arguments, str) else json.dumps(function.arguments)
        draft.pieces.append(piece)
        return len(piece) + 1

    def _continued(self, fragment: Fragment, function: Function) -> _Draft | None:
        if fragment.id in self._by_id:
            return self._continued_by_id(fragment, function)
        if fragment.index is None:
            newest = self._drafts[-1] if self._drafts else None
        else:
            newest = self._by_index.get(fragment.index)
        if newest is None or not function.name or not newest.name:
            return newest
        opens = fragment.id or function.name != newest.name or newest.is_complete()
        return None if opens else newest

    def _continued_by_id(self, fragment: Fragment, function: Function) -> _Draft | None:
        """Some models give two calls one id, and some servers send one call under two indexes."""
        at_index = self._by_index.get(fragment.index)
        draft = at_index if at_index and at_index.id == fragment.id else self._by_id[fragment.id or ""]
        if not function.name or not draft.name:
            return draft
        announces_a_call = draft is not at_index and not function.arguments
        return None if announces_a_call or function.name != draft.name or draft.is_complete() else draft

    def finish(self, reply: Reply, taken_ids: Collection[str]) -> dict[str, Any]:
        """Put the calls into the reply. Returns their opaque fields, by id."""
        opaque = {}
        drafts: list[_Draft] = []
        for draft in self._drafts:
            if (draft.pieces or draft.name) and not draft.restates(drafts):
                drafts.append(draft)
        used_ids = set(taken_ids)
        for draft in drafts:
            call_id = draft.id
            if call_id in used_ids or not _PORTABLE_ID.fullmatch(call_id):
                call_id = new_call_id()
            used_ids.add(call_id)
            arguments = draft.arguments()
            if reply.finish_reason == "length" and draft is drafts[-1] and not draft.is_complete():
                reply.broken_calls[call_id] = _CUT_SHORT
            elif arguments is None:
                reply.broken_calls[call_id] = _NO_OBJECT
            reply.tool_calls.append(ToolCall(call_id, clean(draft.name[:_MAX_NAME]), arguments or {}))
            if draft.extra_content:
                opaque[call_id] = {"extra_content": draft.extra_content}
        return opaque


def storable(value: dict[str, Any]) -> dict[str, Any] | None:
    """The object as Postgres can hold it, with no NUL or NaN. None if it is nested beyond reason."""
    level: list[Any] = [value]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return msgspec.json.decode(msgspec.json.encode(clean_json(value)), type=dict[str, Any])
    return None
