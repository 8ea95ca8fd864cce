"""The decorators and types that a plugin is written with. `anabranch.plugin` re-exports them."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, get_args, overload
from uuid import UUID

if TYPE_CHECKING:
    from pydantic import BaseModel

P = ParamSpec("P")
R = TypeVar("R")

HookKind = Literal["input", "tool_call", "tool_result", "output"]

# Providers take no other name, and two underscores in a row mark the tool of a server.
_TOOL_NAME = re.compile(r"(?!.*__)[A-Za-z0-9_-]{1,64}")

# While a plugin is imported, this collects all that it defines, in whichever of its modules.
DEFINED: ContextVar[list[object]] = ContextVar("defined")


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """Whom a tool or hook runs for. Anabranch sets it, and neither the model nor a client can."""

    # The user's id within `org`. Users of two organisations may have the same one.
    user_id: str
    org: str | None = None
    groups: tuple[str, ...] = ()
    # These are None for text that belongs to no turn yet, such as an upload or an import.
    agent: str | None = None
    chat_id: UUID | None = None
    turn_id: UUID | None = None


class Block(Exception):
    """Raised by a hook or a tool to refuse. Its message is shown to the user or the model."""


@dataclass(frozen=True, slots=True)
class Image:
    """A PNG, JPEG, WebP or GIF that a tool returns, with the text that goes with it."""

    data: bytes
    text: str = ""


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call that the model has made, as a `tool_call` hook gets it."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Ask:
    """Returned by a `tool_call` hook, to make the call wait for the user's approval."""


@dataclass(frozen=True, kw_only=True)
class ToolFunction(Generic[P, R]):
    """A function that `@tool` has marked. Calling it calls the function."""

    function: Callable[P, R]
    name: str
    description: str
    read_only: bool
    signature: inspect.Signature
    # The parameter that gets the context, if there is one.
    context_parameter: inspect.Parameter | None
    # Validates the other parameters, which the model supplies.
    arguments: "type[BaseModel]"
    # The JSON Schema of `arguments`.
    parameters: dict[str, Any]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


@overload
def tool(function: Callable[P, R], /) -> ToolFunction[P, R]: ...
@overload
def tool(
    *, read_only: bool = False, name: str | None = None
) -> Callable[[Callable[P, R]], ToolFunction[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None, /, *, read_only: bool = False, name: str | None = None
) -> Any:
    """Offers a function, plain or async, to the model.

    The function's name, or else `name`, and its docstring tell the model what the tool is. Its signature
    gives the arguments, which Pydantic validates, so models and `Annotated[str, Field(description="...")]`
    work. A parameter that is named `context` or typed as `Context` gets the context. The function can still
    be called directly, as in a test.

    Unless the tool is `read_only`, each call waits for the user's approval and runs at most once, even if its
    worker dies. Nobody is asked about a call with invalid arguments: the model gets the error at once.

    | The function | The model gets |
    |---|---|
    | returns a `str` | the text |
    | returns `None` | `Done.` |
    | returns a `ToolResult` | its text; clients get its `sources`, and `is_error=True` marks a failure |
    | returns an `Image` | its text and, with `vision`, the image, which is stored as an attachment |
    | returns anything else, such as a dict or a Pydantic model | its JSON |
    | raises `Block("why")` | an error with that reason |
    | raises anything else | an error that names only the exception's type |
    | takes over `ANABRANCH_TOOL_SECONDS` | an error that names the limit |

    A result over `ANABRANCH_MAX_PLUGIN_RESULT_BYTES` fails the call. A smaller one is cut to
    `ANABRANCH_MAX_TOOL_RESULT_BYTES`.
    """

    def define(function: Callable[P, R]) -> ToolFunction[P, R]:
        # Pydantic takes longer to import than all the rest, and a plugin with only hooks does not need it.
        from pydantic import create_model

        tool_name = name or function.__name__
        if not _TOOL_NAME.fullmatch(tool_name):
            raise ValueError(f"{tool_name}: a tool's name has 1 to 64 of A-Z, a-z, 0-9, - and _, and no __.")
        signature = inspect.signature(function, eval_str=True)
        context = next(filter(_is_context, signature.parameters.values()), None)
        fields = dict(_field(each) for each in signature.parameters.values() if each is not context)
        arguments = create_model(tool_name, **fields)
        defined = ToolFunction(
            function=function,
            name=tool_name,
            description=inspect.getdoc(function) or "",
            read_only=read_only,
            signature=signature,
            context_parameter=context,
            arguments=arguments,
            parameters=arguments.model_json_schema(),
        )
        DEFINED.get([]).append(defined)
        return defined

    return define(function) if function else define


@dataclass(frozen=True, slots=True)
class Hook:
    """What `@hook` records about a function, in its attribute `anabranch_hooks`."""

    kind: HookKind
    function: Callable[..., Any]
    agents: frozenset[str] | None

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


TextHook = TypeVar("TextHook", bound=Callable[[Context, str], str | Awaitable[str | None] | None])
CallHook = TypeVar(
    "CallHook", bound=Callable[[Context, Call], Call | Ask | Awaitable[Call | Ask | None] | None]
)


@overload
def hook(
    kind: Literal["tool_call"], *, agents: Iterable[str] | None = None
) -> Callable[[CallHook], CallHook]: ...
@overload
def hook(
    kind: Literal["input", "tool_result", "output"], *, agents: Iterable[str] | None = None
) -> Callable[[TextHook], TextHook]: ...
def hook(kind: HookKind, *, agents: Iterable[str] | None = None) -> Callable[[Any], Any]:
    """Has a function, plain or async, check each text or tool call of this kind.

    The function gets the context and the text or call. It returns a new one, returns None to keep it, or
    raises `Block`. Hooks of one kind run in the order of their definition, and each gets what the one before
    it returned. A hook that raises, returns the wrong type or takes over `ANABRANCH_HOOK_SECONDS` blocks. The
    log then has the exception's type and place, but not its message, which may quote the text.

    What a hook decided is stored with the message, so a worker that takes over a turn does not ask again. If
    a client sends its whole conversation each time, only the messages that the chat lacks are checked.

    **`input`** gets each text that a client sends, before it is stored or sent anywhere: questions, edits,
    contexts, system messages, prefills, histories, reasons for denials, titles, memories, attachments and
    imported chats. It does not get notes, feedback, `metadata` or the declarations of a client's tools.
    `Block` refuses the request with 422 `blocked`, and nothing is stored.

    - Of an attachment it gets the name, and the text that was read from a document. If it changes the text,
      that is stored as a text file in place of the original. Images are not read.
    - An import skips a chat that is blocked. The uploaded file is kept as it came until the import has ended.
    - A client that keeps a blocked first question in its list is refused until it drops that question.

    **`tool_call`** gets each `Call` before any approval, including handoffs and a client's tools. It may
    return `Call(call.name, new_arguments)`, which is then what is stored, approved and run. `Ask()` makes the
    call wait for approval even if `run_unasked` names the tool, except that a call to a client's tool goes to
    the client anyway. After `Block` the call is not run, and the model is told why.

    **`tool_result`** gets the text of each result and of its sources, from any tool or client, before it is
    stored or shown. After `Block` the result is withheld and the model is told why, but the call is not
    undone. If the hook changes a page of a note, the model may edit that note but not overwrite it.

    **`output`** gets each reply before any reader has it, so the agent's replies arrive in one piece, one for
    each round. After `Block` the reply is not stored, and the turn fails as `blocked`. The hook gets the
    reasoning separately, and blocked reasoning is left out without failing the turn. It does not get the
    arguments of tool calls.

    With `agents`, a hook runs only for those agents and for the ones that are based on them. A question is
    checked for the agent that starts its turn, and not again after a handoff. Attachments, titles, posted
    memories, a chat's system prompt and imports belong to no agent, so all `input` hooks get them.
    """
    if kind not in get_args(HookKind):
        raise ValueError(f"{kind!r} is no kind of hook. Choose from: {', '.join(get_args(HookKind))}.")
    if isinstance(agents, str):
        raise TypeError(f"`agents` is a list of names, such as [{agents!r}].")

    def define(function: Any) -> Any:
        try:
            inspect.signature(function).bind("context", "text")
        except TypeError:
            raise TypeError("A hook takes two arguments: the context, and the text or call.") from None
        defined = Hook(kind, function, None if agents is None else frozenset(agents))
        function.anabranch_hooks = [*getattr(function, "anabranch_hooks", ()), defined]
        DEFINED.get([]).append(defined)
        return function

    return define


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.annotation is Context or parameter.name == "context"


def _field(parameter: inspect.Parameter) -> tuple[str, Any]:
    """Returns a parameter's name, and its type and default as `create_model` takes them."""
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"{parameter}: a tool's arguments are passed by name, one to each parameter.")
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    return parameter.name, (annotation, ... if parameter.default is parameter.empty else parameter.default)
