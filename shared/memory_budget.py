"""Computes how much of a model's context window is available for chat history."""

from shared.settings.agent import ModelSettings
from shared.text import estimate_tokens


def budget_for(model: ModelSettings, memory_tokens: int | None, system: str = "") -> int:
    """Returns the tokens of history that a request to this model may hold."""
    output = min(model.max_output_tokens or model.context_window // 8, model.context_window // 2)
    # The last quarter is for the tools' schemas and the error of our estimate.
    room = (model.context_window - output) * 3 // 4
    room = max(room - estimate_tokens(system), room // 4)
    return min(memory_tokens or room, room)
