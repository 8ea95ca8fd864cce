"""How long a turn takes whose eight sub-agents need 2 s each, natively and through OpenAI's client."""

import time
from statistics import median
from typing import Any

import openai

from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call
from benchmarks.ours import run_ours
from benchmarks.rig import Rig

_CHILDREN, _CHILD_SECONDS, _RUNS = 8, 2.0, 5
_ANSWER = " ".join(["ok"] * _CHILDREN)


def _respond(body: dict[str, Any]) -> list[object]:
    messages = body["messages"]
    if results := [each["content"] for each in messages if each["role"] == "tool"]:
        return [" ".join(results)]
    if messages[-1]["content"] == "work":
        return [_CHILD_SECONDS, "ok"]
    return [Call("ask_worker", {"task": "work"})] * _CHILDREN


async def eight_sub_agents(rig: Rig) -> None:
    async with ScriptedModel() as model:
        model.respond = _respond
        toml = f'[models.scripted]\nbase_url = "{model.url}"\n[agents.worker]\nmodel = "scripted"\n'
        toml += '[agents.lead]\nmodel = "scripted"\ndelegates = ["worker"]'
        async with run_ours(rig, "gateway", "worker", toml=toml) as ours:
            user = ours.cluster.user()
            async with openai.AsyncOpenAI(base_url=f"{user.url}/v1", api_key=user.token) as sdk:

                async def natively() -> str:
                    return str((await user.ask("Begin", agent="lead")).answer)

                async def with_openai() -> str:
                    return (await sdk.responses.create(model="lead", input="Begin")).output_text

                for name, ask in (("native", natively), ("OpenAI's client", with_openai)):
                    times = []
                    for _ in range(_RUNS):
                        began = time.perf_counter()
                        assert await ask() == _ANSWER
                        times.append(time.perf_counter() - began)
                    ratio = median(times) / _CHILD_SECONDS
                    print(
                        f"{name}: median {median(times):.2f} s, worst {max(times):.2f} s, ratio {ratio:.2f}"
                    )
