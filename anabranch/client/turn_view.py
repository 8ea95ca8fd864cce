"""Prints a turn's events: the answer and sources to stdout, reasoning and tool calls to stderr."""

import json
from collections.abc import Callable

from anabranch import terminal
from anabranch.terminal import counted, one_line
from anabranch_client import AnabranchError, TurnEvent
from anabranch_client.models import MessageView, ToolCallResultEvent, TurnResult


class TurnView:
    def __init__(self) -> None:
        self.succeeded = False
        self._answer: list[str] = []
        self._mid_line: Callable[..., None] | None = None  # the writer whose last line is unfinished

    def apply(self, event: TurnEvent) -> None:
        match event.type:
            case "thought_delta":
                self._stream(terminal.remark, event.text)
            case "answer_delta":
                self._extend_answer(event.text)
            case "tool_call_start":
                arguments = json.dumps(event.arguments, ensure_ascii=False)
                self._remark(one_line(f"→ {event.name} {arguments}"))
            case "tool_call_result":
                self._remark(one_line(f"← {event.name}, {event.duration_ms:.0f} ms: {_outcome(event)}"))
            case "turn_waiting":
                self._end_line()
            case "agent_changed":
                self._remark(f"Handed over to the agent {event.agent}.")
            case "memory_compacted":
                self._remark(f"Summarised {counted(event.messages, 'earlier message')}.")
            case "reset":
                self._reset(event.messages)
            case "turn_done":
                self.succeeded = True
                self._conclude(event.result)
            case "aborted":
                self._remark("The turn was aborted.")
            case "error":
                self._end_line()
                error = AnabranchError(event.code, event.message, event.setting)
                terminal.warn(f"The turn failed ({event.code}): {error}")

    def interrupted(self, status: str) -> None:
        self._remark("Aborted." if status == "aborted" else f"The turn had already ended: {status}.")

    def close(self, chat_id: str | None) -> None:
        if chat_id:
            self._remark(f"To go on with this chat: --chat {chat_id}")

    def _reset(self, messages: list[MessageView]) -> None:
        answer = "".join(message.content for message in messages if message.role == "assistant")
        shown = "".join(self._answer)
        if not answer.startswith(shown):
            # What was printed cannot be taken back.
            self._end_line()
            terminal.show("[The answer starts again.]")
            self._answer, shown = [], ""
        self._extend_answer(answer.removeprefix(shown))

    def _conclude(self, result: TurnResult) -> None:
        self._end_line()
        places = dict.fromkeys((source.path, source.url) for source in result.sources)
        if places:
            terminal.show("\nSources:")
            for place in places:
                terminal.show("".join(f"  {one_line(each, 2000)}" for each in place if each))
        if result.finish_reason == "length":
            terminal.warn("The answer was cut off at the model's token limit.")
        usage = result.usage
        line = f"Tokens: {usage.prompt_tokens} prompt + {usage.completion_tokens} completion"
        terminal.remark(line + (" (estimated)" if usage.estimated else ""))

    def _extend_answer(self, text: str) -> None:
        self._answer.append(text)
        self._stream(terminal.show, text)

    def _stream(self, write: Callable[..., None], text: str) -> None:
        if not text:
            return
        if self._mid_line is not write:
            self._end_line()
        self._mid_line = None  # stays so if the write fails, and then nothing more is written there
        write(text, end="")
        self._mid_line = None if text.endswith("\n") else write

    def _remark(self, text: str) -> None:
        self._end_line()
        terminal.remark(text)

    def _end_line(self) -> None:
        write, self._mid_line = self._mid_line, None
        if write:
            write()


def _outcome(result: ToolCallResultEvent) -> str:
    if result.is_error:
        return f"failed: {result.content}"
    return counted(len(result.sources), "source") if result.sources else result.content
