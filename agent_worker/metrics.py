"""Metrics that workers alone report."""

from prometheus_client import Counter, Gauge, Histogram

from shared.metrics import WAIT_BUCKETS

FIRST_TOKEN = Histogram(
    "anabranch_first_token_seconds", "From a turn's acceptance to its first delta.", buckets=WAIT_BUCKETS
)
QUEUE_WAIT = Histogram("anabranch_queue_wait_seconds", "A turn's wait for a worker.", buckets=WAIT_BUCKETS)
LIVE_TURNS = Gauge("anabranch_live_turns", "Turns that this worker is running.")
TOOL_CALLS = Counter("anabranch_tool_calls", "Tool calls, by their stored result.", ["tool", "outcome"])
MODEL_ERRORS = Counter("anabranch_model_errors", "Model calls that failed.", ["model", "code"])
MODEL_RETRIES = Counter("anabranch_model_retries", "Model calls that were repeated.", ["model"])
