"""A provider's token counts, made to add up."""

from typing import Any

from shared.messages import Usage

# Beyond any model's window, and small enough that a turn's rounds add up within 32 bits.
_MAX_COUNT = 20_000_000


def read_usage(given: dict[str, Any], prompt_guess: int, completion_guess: int) -> Usage | None:
    """None if it holds no count to believe. One that is missing is guessed, and the whole marked so."""
    prompt, completion, total = (
        _count(given, f"{kind}_tokens") for kind in ("prompt", "completion", "total")
    )
    if not (prompt or completion or total):
        return None
    estimated = [prompt, completion, total].count(None) > 1
    if prompt is None:
        completion = completion_guess if completion is None else completion
        prompt = max(total - completion, 0) if total else prompt_guess
    if total is not None:
        # Gemini counts reasoning, which it bills as completion, in the total alone.
        completion = max(completion or 0, total - prompt)
    elif completion is None:
        completion = completion_guess
    cached = (
        _count(given.get("prompt_tokens_details"), "cached_tokens")
        or _count(given, "prompt_cache_hit_tokens")
        or _count(given, "cached_tokens")
    )
    reasoning = _count(given.get("completion_tokens_details"), "reasoning_tokens")
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=prompt + completion,
        cached_tokens=min(cached or 0, prompt),
        reasoning_tokens=min(reasoning or 0, completion),
        estimated=estimated,
    )


def _count(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value <= _MAX_COUNT else None
