"""Reads the chunks of a chat completion, from any provider."""

from collections.abc import Iterable, Iterator
from typing import Any

from agent_worker.providers import failures
from agent_worker.providers.chat.chunks import CHUNK, TEXT_CHUNK, Change, Chunk, read_usage
from agent_worker.providers.chat.provider_state import READABLE, ProviderStateFields
from agent_worker.providers.chat.text import ThinkTags
from agent_worker.providers.chat.tool_calls import Calls
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import Reply
from agent_worker.providers.reading import MAX_CALLS, Decoder, parse_event, storable

_FAILED = {"error", "insufficient_system_resource", "aborted"}


class ChatDecoder(Decoder):
    def __init__(
        self,
        reply: Reply,
        taken_ids: Iterable[str] = (),
        *,
        prompt_guess: int = 0,
        starts_in_thought: bool = False,
    ) -> None:
        super().__init__(reply, taken_ids)
        self._prompt_guess = prompt_guess
        self._tags = ThinkTags(starts_in_thought)
        self._calls = Calls()
        self._state = ProviderStateFields()

    def _complete(self) -> None:
        self._tags.finish(self.deltas)
        drafts, call_states = self._calls.distinct(), {}
        for draft in drafts:
            call_id = self._add_call(draft.id, draft.name, "".join(draft.pieces), is_last=draft is drafts[-1])
            if draft.extra_content:
                call_states[call_id] = {"extra_content": draft.extra_content}
        if (state := self._state.fields()) or call_states:
            self._reply.provider_state = storable({"message": state, "calls": call_states})

    def _read_all_as_text(self, events: bytes) -> bool:
        try:
            chunks = TEXT_CHUNK.decode_lines(events.replace(b"\ndata:", b"\n").removeprefix(b"data:"))
        except (ValueError, RecursionError):
            return False
        self._say("".join([chunk.choices[0].delta.content for chunk in chunks]))
        return True

    def _add_to_answer(self, text: str) -> None:
        self._tags.take(text, self.deltas)

    def _read_event(self, data: bytes) -> None:
        chunk = parse_event(data, CHUNK)
        choice = chunk.choices[0] if chunk.choices else None
        if chunk.usage or chunk.x_groq or (choice and choice.usage):
            self._read_usage(chunk)
        if chunk.error or chunk.object == "error" or (chunk.x_groq and chunk.x_groq.error):
            raise ProviderError(data)
        if choice is None:
            return
        if choice.error:
            raise ProviderError(data)
        if change := choice.delta or choice.message:
            self._read_change(change)
        if choice.finish_reason:
            if choice.finish_reason in _FAILED:
                raise failures.interrupted()
            # Some gateways say `stop` in every chunk, also after the true reason.
            if choice.finish_reason != "stop" or self._finish_reason is None:
                self._finish_reason = choice.finish_reason

    def _read_usage(self, chunk: Chunk) -> None:
        places = (chunk, *(chunk.choices or ()), chunk.x_groq)
        if given := next((place.usage for place in places if place and place.usage), None):
            self._reply.usage = read_usage(given, self._prompt_guess, self.size // 4 + 1) or self._reply.usage

    def _read_change(self, change: Change) -> None:
        thought = change.reasoning_content or change.reasoning
        if change.reasoning_details or change.encrypted_content or change.extra_content:
            self._grow(self._state.add(change))
            thought = thought or "".join(_texts(change.reasoning_details, *READABLE))
        if thought:
            self._think(thought)
        content = change.content or change.refusal
        if isinstance(content, str):
            self._say(content)
        elif content:
            self._read_blocks(content)
        for fragment in change.tool_calls or ():
            self._grow(self._calls.add(fragment))
            if len(self._calls) > MAX_CALLS:
                raise failures.too_large(f"{MAX_CALLS} tool calls")

    def _read_blocks(self, blocks: list[dict[str, Any]]) -> None:
        for block in blocks:
            if thought := "".join([*_texts([block], "thinking"), *_texts(block.get("thinking"), "text")]):
                self._think(thought)
            for text in _texts([block], "text"):
                self._say(text)


def _texts(blocks: Any, *names: str) -> Iterator[str]:
    for block in blocks if isinstance(blocks, list) else ():
        for name in names:
            if isinstance(block, dict) and isinstance(text := block.get(name), str):
                yield text
