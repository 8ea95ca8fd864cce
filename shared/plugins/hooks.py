"""Runs the plugins' hooks. A hook that raises, times out or returns the wrong thing blocks."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import msgspec
import structlog
from prometheus_client import Counter, Histogram

from shared.chats import ToolCall, ToolResult
from shared.chats.messages import CallVerdict
from shared.errors import Invalid
from shared.metrics import WAIT_BUCKETS
from shared.plugins.api import Ask, Block, Call, Context, Hook, HookKind
from shared.plugins.loading import defined_by
from shared.plugins.rewriting import Rewrite, rewritten_result
from shared.plugins.running import PluginError, Runner, check_size
from shared.settings import Settings
from shared.settings.named_agents import DEFAULT_AGENT
from shared.text import clean, clean_json
from shared.turns.calls import unprefixed_name

log = structlog.get_logger()

T = TypeVar("T")

_TEXTS_AT_ONCE = 8
_LONGEST_REASON = 2000
_NO_REASON = "This is not allowed here."
_HOOK_FAILED = "This could not be checked, so it was blocked. Try again later."

_CALLS = Counter("anabranch_hook_calls", "Calls of plugins' hooks.", ["kind", "hook", "outcome"])
_SECONDS = Histogram(
    "anabranch_hook_seconds", "The time of a hook's call.", ["kind"], buckets=(0.001, *WAIT_BUCKETS)
)


class Blocked(Invalid):
    """A plugin's hook refused the text or failed. The message is the hook's reason."""

    def __init__(self, why: str, setting: str | None = None) -> None:
        super().__init__("blocked", why, setting=setting)


class _LoadedHook:
    def __init__(self, hook: Hook, settings: Settings) -> None:
        self.kind, self.agents = hook.kind, hook.agents
        self._name = hook.name
        self._runner = Runner(hook.function, settings)
        self._seconds, self._max_bytes = settings.hook_seconds, settings.max_plugin_result_bytes

    async def judge(self, owner: str, context: Context, given: str | Call) -> Any:
        """Returns what the hook makes of a text or a call, which is `given` if it keeps that."""
        began, outcome = time.monotonic(), "cancelled"
        try:
            async with asyncio.timeout(self._seconds):
                judged = await self._runner.call(
                    owner, partial(self._checked, given), context, deepcopy(given)
                )
            outcome = "kept" if judged == given else "asked" if isinstance(judged, Ask) else "changed"
            return judged
        except Block as block:
            outcome = "blocked"
            raise Blocked(clean(str(block)[:_LONGEST_REASON]) or _NO_REASON) from None
        except TimeoutError:
            outcome = "timeout"
            log.error("hook_timed_out", kind=self.kind, hook=self._name)
            raise Blocked(_HOOK_FAILED, "ANABRANCH_HOOK_SECONDS") from None
        except PluginError as error:
            outcome = "error"
            log.error("hook_failed", kind=self.kind, hook=self._name, cause=str(error))
            raise Blocked(_HOOK_FAILED) from None
        finally:
            _CALLS.labels(self.kind, self._name, outcome).inc()
            _SECONDS.labels(self.kind).observe(time.monotonic() - began)

    def _checked(self, given: str | Call, returned: object) -> str | Call | Ask:
        match given, returned:
            case _, None:
                return given
            case str(), str():
                check_size(returned, len(given) + self._max_bytes)
                return clean(returned)
            case Call(), Ask():
                return returned
            case Call(), Call(arguments=dict()) if returned.name == given.name:
                check_size(returned.arguments, self._max_bytes)
                as_json = msgspec.json.decode(msgspec.json.encode(returned.arguments))
                return Call(given.name, clean_json(as_json))
        raise PluginError(f"it may not return this {type(returned).__name__}")


@dataclass(frozen=True, slots=True)
class Screen:
    """The hooks that apply to one user and agent. Each gets what the one before it has returned."""

    _hooks: Sequence[_LoadedHook]
    _owner: str
    _context: Context

    def has(self, kind: HookKind) -> bool:
        return any(hook.kind == kind for hook in self._hooks)

    async def text(self, kind: HookKind, text: str) -> str:
        """Returns the text as the hooks of this kind leave it. Raises `Blocked`."""
        for hook in self._hooks:
            if hook.kind == kind and text:
                text = await hook.judge(self._owner, self._context, text)
        return text

    async def rewrite(self, kind: HookKind, rewritten: Callable[[Rewrite], T]) -> T:
        """Screens all the texts within a value, each distinct one once. Raises `Blocked`.

        `rewritten` returns a copy of the value with the given function applied to each text. It is called
        once to find the texts, and again with what the hooks made of them.
        """
        texts: dict[str, str] = {}
        unchanged = rewritten(lambda text: texts.setdefault(text, text))
        pending = [text for text in reversed(texts) if text]

        async def work() -> None:
            try:
                while pending:
                    text = pending.pop()
                    texts[text] = await self.text(kind, text)
            finally:
                # Once one text is blocked, the rest need no verdict.
                pending.clear()

        others = [asyncio.create_task(work()) for _ in range(min(len(pending), _TEXTS_AT_ONCE) - 1)]
        try:
            await work()
            for task in others:
                await task
        finally:
            for task in others:
                task.cancel()
        return unchanged if all(old == new for old, new in texts.items()) else rewritten(texts.__getitem__)

    async def result(self, result: ToolResult) -> ToolResult:
        """Screens a tool's result and its sources. If that is blocked, the result is the reason."""
        try:
            return await self.rewrite("tool_result", partial(rewritten_result, result))
        except Blocked as blocked:
            why = f"The result of this call was withheld. {blocked.message}"
            # A new result, since a subclass may carry more, such as an image.
            return ToolResult(
                why,
                is_error=True,
                was_run=result.was_run,
                call_id=result.call_id,
                duration_ms=result.duration_ms,
            )

    async def call(self, call: ToolCall) -> tuple[ToolCall, CallVerdict | None]:
        """Returns a tool call as the hooks leave it, and their verdict if they block it or ask about it."""
        shown, verdict = Call(unprefixed_name(call.function), call.arguments), None
        try:
            for hook in (each for each in self._hooks if each.kind == "tool_call"):
                if isinstance(judged := await hook.judge(self._owner, self._context, shown), Ask):
                    verdict = CallVerdict(call.id, "ask")
                else:
                    shown = judged
        except Blocked as blocked:
            verdict = CallVerdict(call.id, "block", blocked.message)
        return replace(call, arguments=shown.arguments), verdict


class Hooks:
    """All the hooks of a process. Making this imports the plugins."""

    def __init__(self, settings: Settings) -> None:
        self._hooks = [_LoadedHook(each, settings) for each in defined_by(settings.plugins, Hook)]
        self.kinds = {hook.kind for hook in self._hooks}
        # No error, since an organisation may have an agent of that name.
        named = {name for hook in self._hooks for name in hook.agents or ()}
        if unknown := named - {DEFAULT_AGENT, *settings.agents}:
            log.warning("hook_names_no_agent_of_the_settings_file", agents=sorted(unknown))

    def screen(self, owner: str, context: Context, chain: Collection[str] | None = None) -> Screen:
        """Selects the hooks for the agent whose own and bases' names are `chain`.

        With None all hooks apply, for text that any agent may come to read.
        """
        hooks = [
            hook
            for hook in self._hooks
            if chain is None or hook.agents is None or not hook.agents.isdisjoint(chain)
        ]
        return Screen(hooks, owner, context)
