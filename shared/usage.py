"""Sums rows of the ledger into the fields of `Usage`."""

from sqlalchemy import Double, Numeric, false, func

from shared.db.tables import ledger

_prompt = func.coalesce(func.sum(ledger.c.prompt_tokens), 0)
_completion = func.coalesce(func.sum(ledger.c.completion_tokens), 0)

USAGE_COLUMNS = (
    _prompt.label("prompt_tokens"),
    _completion.label("completion_tokens"),
    (_prompt + _completion).label("total_tokens"),
    func.coalesce(func.sum(ledger.c.cached_tokens), 0).label("cached_tokens"),
    func.coalesce(func.sum(ledger.c.reasoning_tokens), 0).label("reasoning_tokens"),
    # A sum of floats would depend on their order.
    func.sum(ledger.c.cost.cast(Numeric)).cast(Double).label("cost"),
    func.coalesce(func.bool_or(ledger.c.estimated), false()).label("estimated"),
)
