"""Makes a `Tool` of a function that `@tool` has marked, whether it is built in or a plugin's."""

from functools import partial
from typing import Any

import msgspec
from pydantic import ValidationError
from pydantic_core import to_json

from agent_worker.tools.images import store_image
from agent_worker.tools.tool import Check, Effect, Tool, ToolContext, ToolResult, Write
from shared.plugins.api import Image, ToolFunction
from shared.plugins.running import Runner, check_size
from shared.settings.limits import Limits


def built_in_tool(defined: ToolFunction[..., Any]) -> Tool:
    """A built-in tool is async, runs on the worker's event loop, and gets a `ToolContext`.

    One that changes something returns a `Write`. The user can undo that, so it needs no approval.
    """

    async def run(context: ToolContext, arguments: dict[str, Any]) -> ToolResult | Write:
        outcome: ToolResult | Write = await defined(**_parameters(defined, context, arguments))
        return outcome

    async def check(context: ToolContext, arguments: dict[str, Any]) -> None:
        _parameters(defined, context, arguments)

    is_write = defined.signature.return_annotation is Write
    return _tool(defined, run, check, Effect.WRITE if is_write else Effect.OUTSIDE)


def plugin_tool(defined: ToolFunction[..., Any], limits: Limits) -> Tool:
    """A plugin's tool runs on another thread, and gets only the public `Context`."""
    runner = Runner(defined.function, limits)
    # The validators of the arguments' models are the plugin's code too, and may block.
    validator = Runner(partial(_parameters_or_error, defined), limits)
    convert = partial(_as_result, max_bytes=limits.max_plugin_result_bytes)

    async def validated(context: ToolContext, arguments: dict[str, Any]) -> dict[str, Any]:
        given = await validator.call(context.user_id, lambda each: each, context.for_plugins(), arguments)
        if isinstance(given, ValidationError):
            raise given
        return dict(given)

    async def check(context: ToolContext, arguments: dict[str, Any]) -> None:
        await validated(context, arguments)

    async def run(context: ToolContext, arguments: dict[str, Any]) -> ToolResult:
        outcome = await runner.call(context.user_id, convert, **await validated(context, arguments))
        return await store_image(context, outcome) if isinstance(outcome, Image) else outcome

    return _tool(defined, run, check, Effect.OUTSIDE)


def _tool(defined: ToolFunction[..., Any], run: Any, check: Check, effect_of_a_change: Effect) -> Tool:
    effect = Effect.NONE if defined.read_only else effect_of_a_change
    return Tool(
        name=defined.name,
        description=defined.description,
        parameters=defined.parameters,
        effect=effect,
        run=run,
        check=check,
        asks_first=effect is Effect.OUTSIDE,
    )


def _parameters(
    defined: ToolFunction[..., Any], context: object, arguments: dict[str, Any]
) -> dict[str, Any]:
    parameters = dict(defined.arguments.model_validate(arguments))
    if defined.context_parameter:
        parameters[defined.context_parameter.name] = context
    return parameters


def _parameters_or_error(
    defined: ToolFunction[..., Any], context: object, arguments: dict[str, Any]
) -> dict[str, Any] | ValidationError:
    """Returns the error of bad arguments, since a `Runner` hides the message of one that is raised."""
    try:
        return _parameters(defined, context, arguments)
    except ValidationError as error:
        return error


def _as_result(value: Any, max_bytes: int) -> ToolResult | Image:
    check_size(value, max_bytes)
    if isinstance(value, ToolResult):
        # Dataclasses check no types, and a wrong one must not get as far as the database.
        checked = msgspec.convert(msgspec.to_builtins(value), ToolResult)
        return ToolResult(checked.content, checked.is_error, checked.sources)
    if isinstance(value, Image):
        return Image(bytes(value.data), str(value.text))
    if value is None:
        return ToolResult("Done.")
    return ToolResult(value if isinstance(value, str) else to_json(value).decode())
