"""Finds the optional feature that made a provider refuse a request, so that it can be sent again without it.

If a provider refuses an optional feature, the call is sent again without it. The worker logs
`model_refused_a_feature`, and a setting of the model saves the extra request.

| Refused | The call is sent again | Setting |
|---|---|---|
| A parameter | Without it | `ignored_params` |
| A required tool call | With an instruction to make it | |
| Tools | Without them, and with earlier calls as text | `tools = false`; `true` fails the turn |
| Tools with reasoning, on `chat` | To Responses, or else with `reasoning_effort: "none"` | `api` |
| `stream_options` | Without it, so tokens may be estimated | `stream_usage = false` |
| An output schema | Without it. The prompt has it too, and the answer is checked | |
| A prefill | With an instruction to continue | `prefill` |

What a model supports depends on its version and its server's flags, so some of it is known only from a
refusal. A refusal can quote the caller, so it changes the one call that met it and is never remembered.
"""

import re
from collections.abc import Iterator

from agent_worker.providers.failures import ProviderError
from shared.model_requests.request import Feature, Request
from shared.settings.models import ModelSettings

REASONING_WITH_TOOLS = re.compile("function tools with reasoning", re.IGNORECASE)
_NO_TOOLS = re.compile(
    r"(^\S{1,200} )?does not support tools|No endpoints found that support tool use"
    r"|(\"auto\" )?tool choice requires --enable-auto-tool-choice|(tools param )?requires --jinja"
)
# The names by which providers refer to each feature. The order is that in which they are tried.
_NAMES: dict[Feature, str] = {
    "sealed": r"thinking`? blocks?|`signature`|thought.signature|encrypted.content"
    r"|'reasoning' item|of type 'reasoning'|id 'rs_",
    "reasoning_with_tools": REASONING_WITH_TOOLS.pattern,
    "stream_options": "stream_options",
    "prefill": "prefill|prefix|continue_final_message|end with a user message",
    "tool_choice": "tool.?choice",
    "parallel_tool_calls": "parallel.?tool",
    "reasoning_effort": "effort|not support (thinking|reasoning)",
    "temperature": "temperature",
    "top_p": r"\btop.?p\b",
    "frequency_penalty": "frequency.?penalty|penalty is not",
    "presence_penalty": "presence.?penalty|penalty is not",
    "seed": r"seed\b",
    "stop": r"\bstop(_sequences)?\b",
    # Each provider enforces its own subset of JSON Schema. The prompt has the schema too.
    "output_schema": "schema|format|grammar",
}


def simpler_requests(
    refusal: ProviderError, request: Request, model: ModelSettings
) -> Iterator[tuple[Feature, Request]]:
    """Yields each feature that the error may be about, with a copy of the request that lacks it."""
    if refusal.status not in (400, 404, 422, 500):
        return
    features: list[Feature] = []
    # A model without tools gives a very different answer, so a quotation must not pass for this refusal.
    # llama.cpp gives it with status 500.
    if not (model.tools or request.must_call_tool) and refusal.says(_NO_TOOLS, request):
        features.append("tools")
    if refusal.status != 500:
        features += [name for name, words in _NAMES.items() if re.search(words, refusal.message, re.I)]
    for feature in features:
        if feature not in request.refused:
            yield feature, request.without(feature)
