"""Writes the `Recipe` of each model request, for the commits that a turn makes anyway.

A recipe is made from the finished request, so it covers whatever was put into one. Text that is not known to
be configuration is stored with the chat, and erased with it.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from hashlib import blake2b
from uuid import UUID

import msgspec

from agent_worker.agent.model_call import ModelCall
from agent_worker.agent.prompts import MEMORIES_HEADING
from agent_worker.agent.transcript import CUT_MARK
from agent_worker.turn.claim import Claim, PathRow
from shared.chats import Message, Reasoning, Text
from shared.chats.columns import to_columns
from shared.memories import Fact
from shared.model_requests.recipe import MEMORY_PIECE, Copied, Ingredient, Recipe, Run, Shortened, Written
from shared.model_requests.request import Request
from shared.owners import org_of
from shared.text import to_json
from shared.turns.spec import ClientTool

_OPTIONS = [each.name for each in fields(Request) if each.name not in ("messages", "tools")]
_PLAIN_REQUEST = Request([])
_REMEMBERED_SECONDS = 60


class StoredTexts:
    """The digests of the configuration that a worker has stored lately, and need not send again."""

    def __init__(self) -> None:
        self._digests: set[str] = set()
        self._until = 0.0

    def digests(self) -> set[str]:
        # Forgetting bounds the set, and restores the texts of an organisation that was erased and made again.
        if time.monotonic() > self._until:
            self._digests, self._until = set(), time.monotonic() + _REMEMBERED_SECONDS
        return self._digests


@dataclass(slots=True)
class NewRecipes:
    """The argument of the SQL function `store_recipes_v1`. Each value is JSON text."""

    org: str | None
    # By the id of the call's row in the ledger.
    recipes: dict[UUID, str] = field(default_factory=dict)
    # By digest: the texts that belong to the chat, and those that all the organisation's chats share.
    chat_texts: dict[str, str] = field(default_factory=dict)
    org_texts: dict[str, str] = field(default_factory=dict)


class RecipeWriter:
    """Collects one attempt's recipes until its next commit."""

    def __init__(self, claim: Claim, stored_texts: StoredTexts) -> None:
        self._claim, self._stored_texts = claim, stored_texts
        self._new = NewRecipes(org_of(claim.user_id))
        self._chat_digests: set[str] = set()
        # By id, each stored message as a model would get it unchanged, and its parent's id.
        self._stored: dict[UUID, tuple[Message, UUID | None]] = {}
        self._ids_of_rows: dict[int | None, UUID] = {}
        self._opened: tuple[UUID, Recipe] | None = None
        # The pieces of the system prompt that are the same for all users of the agent.
        self.common_texts: Sequence[str] = ()
        # By the id of each message that lists memories, those memories.
        self.listed_memories: dict[UUID, list[Fact]] = {}

    def note_loaded(self, row: PathRow, message: Message) -> None:
        """Notes a message of the history. Parents must come before their children."""
        self._ids_of_rows[row["id"]] = message.id
        self._stored[message.id] = message, self._ids_of_rows.get(row["parent_id"])

    def open(self, call_id: UUID, call: ModelCall, answer: Sequence[Message]) -> None:
        """Adds the recipe of a call. `answer` has the turn's messages, as of the next commit."""
        parent = None
        for message in answer:
            self._stored.setdefault(message.id, (message, parent))
            parent = message.id
        request, claim = call.request, self._claim
        tools = [ClientTool(tool.name, tool.description, tool.parameters) for tool in request.tools]
        model = call.model.settings.model_dump(exclude={"api_key", "headers", "orgs"}, exclude_defaults=True)
        options = ((name, getattr(request, name)) for name in _OPTIONS)
        recipe = Recipe(
            messages=self._ingredients(request.messages, call.model.takes_reasoning),
            tools=self._text(tools, is_common=not (claim.spec.tools or claim.credentials)),
            model=self._text(model, is_common=True),
            options={name: value for name, value in options if value != getattr(_PLAIN_REQUEST, name)},
            reply_id=call.message_id,
        )
        self._opened, self._new.recipes[call_id] = (call_id, recipe), to_json(recipe)

    def close(self, call_id: UUID, call: ModelCall, answer: Sequence[Message]) -> None:
        """Completes a call's recipe. A turn's first call begins with no commit, and gets its recipe here."""
        if not self._opened or self._opened[0] != call_id:
            self.open(call_id, call, answer)
        assert self._opened
        opened, reply = self._opened[1], call.reply
        recipe = msgspec.structs.replace(
            opened,
            api=None if reply.api == call.model.settings.api else reply.api,
            refused=reply.refused,
            summary=self._text(call.answer) if call.purpose == "summary" else None,
        )
        if recipe != opened:
            self._new.recipes[call_id] = to_json(recipe)

    def take(self) -> NewRecipes | None:
        """Returns what the next commit is to store, if anything."""
        new, self._new = self._new, NewRecipes(self._new.org)
        return new if new.recipes else None

    def note_committed(self, new: NewRecipes | None) -> None:
        if new:
            self._chat_digests.update(new.chat_texts)
            self._stored_texts.digests().update(new.org_texts)

    def _ingredients(self, messages: list[Message], with_reasoning: bool) -> list[Ingredient]:
        ingredients: list[Ingredient] = []
        for message in messages:
            stored, parent = self._stored.get(message.id, (None, None))
            last = ingredients[-1] if ingredients else None
            if stored is None or not _is_unchanged(message, stored, with_reasoning):
                ingredients.append(_shortened(message, stored) or self._copy(message))
            elif isinstance(last, Run) and last.last == parent:
                last.last, last.count = message.id, last.count + 1
            else:
                ingredients.append(Run(message.id, 1))
        return ingredients

    def _copy(self, message: Message) -> Written | Copied:
        if memories := self.listed_memories.get(message.id):
            lines = (f"{MEMORY_PIECE}{each.id}" for each in memories)
            return Written(message.role, [self._text(MEMORIES_HEADING, is_common=True), *lines])
        if not message.provider_state and all(isinstance(part, Text) for part in message.parts):
            common = self.common_texts if message.role == "system" else ()
            return Written(message.role, list(self._pieces(message.text, common)))
        columns = to_columns(message) | {"uid": None}
        return Copied(message.role, self._text(columns), columns["tool_call_id"] or "")

    def _pieces(self, text: str, common: Sequence[str]) -> Iterator[str]:
        """Splits a text around those of the `common` texts that it holds, in their order."""
        for each in common:
            before, found, after = text.partition(each)
            if found:
                yield from self._pieces(before, ())
                yield self._text(found, is_common=True)
                text = after
        if text:
            yield text if text.isspace() else self._text(text)

    def _text(self, value: object, *, is_common: bool = False) -> str:
        """Returns the digest of a value's JSON, which the next commit stores unless it is stored already."""
        content = to_json(value)
        if is_common:
            owner, known, new = f"org {self._new.org}", self._stored_texts.digests(), self._new.org_texts
        else:
            owner, known, new = f"chat {self._claim.chat_id}", self._chat_digests, self._new.chat_texts
        digest = blake2b(f"{owner}\n{content}".encode(), digest_size=16).hexdigest()
        if digest not in known:
            new[digest] = content
        return digest


def _is_unchanged(message: Message, stored: Message, with_reasoning: bool) -> bool:
    if message is stored:
        return True
    # A model that takes no reasoning is sent the same with it as without.
    parts = [part for part in stored.parts if with_reasoning or not isinstance(part, Reasoning)]
    return (message.role, message.parts, message.provider_state) == (
        stored.role,
        parts,
        stored.provider_state,
    )


def _shortened(message: Message, stored: Message | None) -> Shortened | None:
    """Describes a tool result that is the start of the stored one. Returns None for any other message."""
    if not (stored and stored.result and message.text.endswith(CUT_MARK)):
        return None
    start = message.text.removesuffix(CUT_MARK)
    is_cut = stored.text.startswith(start) and message.parts == [replace(stored.result, content=message.text)]
    return Shortened(message.id, len(start), CUT_MARK) if is_cut else None
