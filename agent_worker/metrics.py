"""Metrics that workers alone report."""

from prometheus_client import Counter, Gauge, Histogram

from shared.metrics import COST, TOKENS, WAIT_BUCKETS

FIRST_TOKEN = Histogram(
    "anabranch_first_token_seconds", "From a turn's acceptance to its first delta.", buckets=WAIT_BUCKETS
)
QUEUE_WAIT = Histogram("anabranch_queue_wait_seconds", "A turn's wait for a worker.", buckets=WAIT_BUCKETS)
LIVE_TURNS = Gauge("anabranch_live_turns", "Turns that this worker is running.")
TOOL_CALLS = Counter(
    "anabranch_tool_calls", "Tool calls that ended `ok` or in an `error`.", ["tool", "outcome"]
)
HANDOFFS = Counter("anabranch_handoffs", "Handoffs, by the agent that took the turn.", ["agent"])
SUB_AGENTS = Counter(
    "anabranch_sub_agents",
    "Tasks of sub-agents that were `done`, `failed`, `aborted` or `refused`.",
    ["outcome"],
)
MODEL_ERRORS = Counter(
    "anabranch_model_errors", "Model calls that failed, even if a retry then worked.", ["model", "code"]
)
MODEL_FALLBACKS = Counter(
    "anabranch_model_fallbacks", "Model calls that a fallback answered.", ["model", "fallback"]
)
MODEL_RETRIES = Counter("anabranch_model_retries", "Model calls that were repeated.", ["model"])
ANSWERS_CONTINUED = Counter(
    "anabranch_answers_continued",
    "Replies continued from their partial text after a `takeover` or a `model_error`.",
    ["cause"],
)
REPLAYED_TURNS = Counter(
    "anabranch_replayed_turns",
    "Past turns that a replay ran again: `done`, `stopped` or `failed`.",
    ["status"],
)
JOBS = Counter(
    "anabranch_jobs",
    "Runs of an `export`, `import` or `replay` that ended `done`, `failed` or `interrupted`.",
    ["kind", "outcome"],
)
LIVE_JOBS = Gauge("anabranch_live_jobs", "Exports, imports and replays that this worker is running.")
JOB_SECONDS = Histogram(
    "anabranch_job_seconds",
    "Duration of one run of an export, import or replay.",
    ["kind"],
    buckets=(1, 10, 60, 600, 3600),
)
RETENTION_ERASED = Counter("anabranch_retention_erased_chats", "Chats erased for having been idle too long.")
ERASURES_FAILED = Counter(
    "anabranch_erasures_failed",
    "Chats that `retention`, or the emptying of the `bin`, failed to erase.",
    ["cause"],
)
for _cause in ("retention", "bin"):
    ERASURES_FAILED.labels(_cause)
for _outcome in ("done", "failed", "aborted", "refused"):
    SUB_AGENTS.labels(_outcome)


def start_at_zero(model: str, fallbacks: list[str], *, priced: bool) -> None:
    """Creates a model's counters at zero. Otherwise Prometheus's `increase` would miss the first calls."""
    TOKENS.labels(model, "prompt")
    TOKENS.labels(model, "completion")
    MODEL_RETRIES.labels(model)
    for fallback in fallbacks:
        MODEL_FALLBACKS.labels(model, fallback)
    if priced:
        COST.labels(model)
