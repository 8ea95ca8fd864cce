"""Puts tool calls together from their fragments."""

import json
from dataclasses import dataclass, field
from typing import Any

from agent_worker.providers.chat.chunks import Fragment, Function
from agent_worker.providers.reading import read_arguments


@dataclass(slots=True)
class Draft:
    index: int | None = None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Any = None

    def is_complete(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and self.arguments() is not None

    def restates(self, earlier: list["Draft"]) -> bool:
        """Whether this call only repeats an earlier one, or its name. Some providers send such repeats."""
        is_blank = not any(map(str.strip, self.pieces))
        if not self.id:
            return is_blank and bool(earlier) and self.name == earlier[-1].name
        return any(
            (each.index, each.id, each.name) == (self.index, self.id, self.name)
            and (is_blank or each.arguments() == self.arguments())
            for each in earlier
        )

    def arguments(self) -> dict[str, Any] | None:
        return read_arguments("".join(self.pieces))


class Calls:
    def __init__(self) -> None:
        self._drafts: list[Draft] = []
        self._by_id: dict[str, Draft] = {}
        self._by_index: dict[int | None, Draft] = {}

    def __len__(self) -> int:
        return len(self._drafts)

    def add(self, fragment: Fragment) -> int:
        """Adds a fragment to its tool call. Returns its size: the characters of its arguments, plus one."""
        function = fragment.function or Function()
        draft = self._continued(fragment, function)
        if draft is None:
            self._drafts.append(draft := Draft())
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

    def _continued(self, fragment: Fragment, function: Function) -> Draft | None:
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

    def _continued_by_id(self, fragment: Fragment, function: Function) -> Draft | None:
        """Returns the call that a fragment with a known id continues, or None if the id was reused."""
        at_index = self._by_index.get(fragment.index)
        draft = at_index if at_index and at_index.id == fragment.id else self._by_id[fragment.id or ""]
        if not function.name or not draft.name:
            return draft
        announces_a_call = draft is not at_index and not function.arguments
        return None if announces_a_call or function.name != draft.name or draft.is_complete() else draft

    def distinct(self) -> list[Draft]:
        """Returns the calls without those that are empty or only repeat another."""
        drafts: list[Draft] = []
        for draft in self._drafts:
            if (draft.pieces or draft.name) and not draft.restates(drafts):
                drafts.append(draft)
        return drafts
