import asyncio
import subprocess
import sys
import threading
import time
from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from agent_worker.tools.functions import plugin_tool
from agent_worker.tools.toolbox import open_toolbox
from anabranch.plugin import Block, Context, Source, ToolResult, tool
from shared.errors import StartupError
from shared.owners import owner_key
from shared.settings import Settings
from tests.agent_worker.tools.calls import call, context_for
from tests.support.plugins import write_plugin
from tests.support.waiting import eventually


class Trip(BaseModel):
    start: date
    nights: int = 1


def as_tool(function, read_only=True, **settings):
    return plugin_tool(tool(read_only=read_only, name="sample")(function), Settings(**settings))


def error(message):
    return ToolResult(message, is_error=True)


async def test_arguments_are_typed_and_the_context_names_the_user():
    @tool(read_only=True)
    def plan(trip: Trip, who: Context, note=""):
        """Plan a trip."""
        return {"user": who.user_id, "org": who.org, "trip": trip, "weekday": trip.start.weekday()}

    assert (plan.description, list(plan.parameters["properties"])) == ("Plan a trip.", ["trip", "note"])
    assert plan.parameters["$defs"]["Trip"]["properties"]["start"]["format"] == "date"
    assert plan(Trip(start=date(2027, 1, 1)), Context(user_id="bo"))["user"] == "bo"

    context = context_for(owner_key("ada", "acme"))
    result = await call(plugin_tool(plan, Settings()), context, trip={"start": "2027-01-01"}, who="eve")
    assert (
        result.content == '{"user":"ada","org":"acme","trip":{"start":"2027-01-01","nights":1},"weekday":4}'
    )
    result = await call(plugin_tool(plan, Settings()), trip={})
    assert result == error("Bad arguments for plan. trip.start: Field required.")


async def test_a_bare_decorator_asks_first_and_validators_run_off_the_event_loop():
    @tool
    async def where(thread: Annotated[int, AfterValidator(lambda _: threading.get_ident())]):
        return thread

    made = plugin_tool(where, Settings())
    assert made.asks_first and int((await call(made, thread=0)).content) != threading.get_ident()


CITED = ToolResult("See this.", sources=[Source(kind="web", title="T", snippet="s", url="https://a.example")])
TOO_LARGE = error("sample failed (its result is over 1,000 bytes).")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("outcome", "result"),
    [
        ("text", ToolResult("text")),
        (None, ToolResult("Done.")),
        ([1, date(2027, 1, 1)], ToolResult('[1,"2027-01-01"]')),
        (CITED, CITED),
        (ToolResult(5), error("sample failed (ValidationError).")),
        (object(), error("sample failed (PydanticSerializationError).")),
        (Block("Not on Sundays."), error("Not on Sundays.")),
        (KeyError("secret"), error("sample failed (KeyError).")),
        (SystemExit(1), error("sample failed (SystemExit).")),
        (asyncio.CancelledError(), error("sample failed (CancelledError).")),
        pytest.param("x" * 1001, TOO_LARGE, id="long"),
        ({"rows": [{"a": "x" * 100}] * 10}, TOO_LARGE),
        (range(10**9), TOO_LARGE),
    ],
)
async def test_what_a_tool_returns_or_raises(outcome, result, is_async):
    def plain():
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async def awaited():
        return plain()

    assert await call(as_tool(awaited if is_async else plain, max_plugin_result_bytes=1000)) == result


async def test_an_async_tool_that_blocks_its_thread_still_times_out():
    release = threading.Event()

    async def stuck():
        release.wait(10)

    began = time.monotonic()
    result = await call(as_tool(stuck), context_for(tool_seconds=0.05))
    release.set()
    assert result == error("sample did not finish within 0.05 s.")
    assert time.monotonic() - began < 10


async def test_a_call_that_timed_out_behind_a_blocked_one_is_never_started():
    is_blocking, release, started = threading.Event(), threading.Event(), []

    async def stuck():
        is_blocking.set()
        release.wait(30)

    async def pay(order: int):
        started.append(order)

    blocked = asyncio.create_task(call(as_tool(stuck)))
    await eventually(is_blocking.is_set)
    late = await call(as_tool(pay), context_for(tool_seconds=0.05), order=1)
    release.set()
    await blocked
    await call(as_tool(pay), order=2)
    assert (late.is_error, started) == (True, [2])


async def test_stuck_threads_are_bounded_and_use_up_only_their_users_share():
    release, entered = threading.Event(), []

    def sometimes_stuck(context):
        entered.append(context.user_id)
        if context.user_id == "ada":
            release.wait(30)

    sample = as_tool(sometimes_stuck, plugin_threads=3, user_plugin_threads=2)
    for _ in range(4):
        assert (await call(sample, context_for("ada", tool_seconds=0.2))).is_error
    assert await call(sample, context_for("bo")) == ToolResult("Done.")
    assert entered == ["ada", "ada", "bo"]
    release.set()
    assert await call(sample, context_for("ada")) == ToolResult("Done.")


async def test_tools_are_found_in_the_current_folder_and_in_modules_that_a_plugin_imports(
    tmp_path, monkeypatch
):
    inner = write_plugin(tmp_path, monkeypatch, "@tool()\ndef refund(order: int): ...")
    outer = write_plugin(tmp_path, monkeypatch, f"import {inner}\n@tool(read_only=True)\ndef stock(): ...")
    async with open_toolbox(Settings(plugins=[outer], tools=["refund", "stock"])) as toolbox:
        assert {name: each.asks_first for name, each in toolbox.tools().items()} == {
            "refund": True,
            "stock": False,
        }


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("1 / 0", r"(?s)cannot be imported.*line 2, in <module>.*ZeroDivisionError"),
        ("@tool()\ndef read_note(): ...", "read_note, which is taken"),
        ("@tool()\ndef a__b(): ...", "a tool's name has"),
        ("@tool()\ndef anything(**given): ...", "passed by name"),
    ],
)
async def test_a_faulty_plugin_stops_the_start(tmp_path, monkeypatch, source, told):
    with pytest.raises(StartupError, match=told):
        async with open_toolbox(Settings(plugins=[write_plugin(tmp_path, monkeypatch, source)])):
            pass


def test_the_plugin_module_imports_no_service_and_no_large_library():
    code = "import sys, anabranch.plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pydantic", "sqlalchemy", "asyncio", "gateway", "agent_worker"} & set(loaded.split())
