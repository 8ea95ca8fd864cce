"""Fails a test whose model was called more or less often than its script says."""

import textwrap
from collections.abc import Generator
from typing import Any

import pytest

from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Refuse


class ScriptCheck:
    """A pytest plugin for one test. It is registered only meanwhile, so other tests meet no hook."""

    def __init__(self) -> None:
        self.model = ScriptedModel(self._refuse)
        self._ran_out: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            yield
        except Exception as error:
            # What the test tripped over then is only a consequence.
            if self._ran_out:
                raise AssertionError(self._ran_out[0]) from error
            raise
        if self._ran_out:
            pytest.fail(self._ran_out[0], pytrace=False)
        if unused := self.model.unused:
            replies = "".join(f"\n  {', '.join(map(repr, steps))}" for steps in unused)
            calls = len(self.model.requests)
            pytest.fail(f"The script was not used up. Model calls: {calls}. Left:{replies}", pytrace=False)

    def _refuse(self, body: dict[str, Any]) -> Refuse:
        last = body["messages"][-1]
        self._ran_out.append(
            f"The script ran out: model call {len(self.model.requests)} has no reply. Add one with "
            f"anabranch.model.script(). Its last message, from the {last['role']}, was: "
            + textwrap.shorten(str(last["content"]), 300)
        )
        # A 400 is not retried, so the turn fails at once.
        return Refuse(400, "The script ran out.")
