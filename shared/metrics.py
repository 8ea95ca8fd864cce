"""Metrics that more than one service reports.

Each process counts its own work, so sum over all three services. A gauge that describes "the deployment" is
reported whole by each process: take its `max`. What a process counted after its last scrape is lost with it,
so bill from `GET /v1/usage`.

No label names a user or a chat. Organisations' own models share the label `(own)`, and their own agents
`(others)`. A process names the first 100 organisations that it meets, and counts the rest as `(others)`. Work
without an organisation or an agent, such as an embedding, is counted as `(none)`.
"""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

WAIT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)

MAX_ORG_LABELS = 100
NO_LABEL, OTHER_LABELS = "(none)", "(others)"
# The label of every model that an organisation has added, since tenants choose their names.
OWN_MODELS = "(own)"

TOKENS = Counter(
    "anabranch_tokens",
    "Tokens of answers, summaries and remote embeddings: `prompt` or `completion`.",
    ["model", "kind"],
)
COST = Counter("anabranch_cost", "Cost of model calls, by the prices in the settings.", ["model"])
# Each of these has one label, so that their series add up instead of multiplying.
ORG_TOKENS = Counter("anabranch_org_tokens", "Tokens of model calls, by organisation.", ["org"])
ORG_COST = Counter("anabranch_org_cost", "Cost of model calls, by organisation.", ["org"])
AGENT_TOKENS = Counter("anabranch_agent_tokens", "Tokens of model calls, by agent.", ["agent"])
AGENT_COST = Counter("anabranch_agent_cost", "Cost of model calls, by agent.", ["agent"])
TURNS = Counter("anabranch_turns", "Turns that ended `done`, `aborted` or `failed`.", ["status"])
DECISIONS = Counter(
    "anabranch_decisions", "Tool calls settled by `approve`, `deny` or a client's `result`.", ["outcome"]
)
PARKED_TURNS = Gauge(
    "anabranch_parked_turns",
    "The deployment's turns that are `waiting` for a decision, or `held` behind another.",
    ["status"],
)
TAKEOVERS = Counter("anabranch_takeovers", "Turns requeued because their worker fell silent.")
REQUESTS = Counter(
    "anabranch_http_requests", "HTTP requests, counted when the response ends.", ["route", "status"]
)
REFUSALS = Counter("anabranch_refusals", "Requests that were refused, by the error's code.", ["code"])
BUDGET_STOPS = Counter(
    "anabranch_budget_stops",
    "Model calls of a `turn`, a `search` or `indexing` that a spent budget held back.",
    ["work"],
)
AUDITED = Counter("anabranch_audited_acts", "Entries that were added to the audit log.", ["action"])
POOL_IN_USE = Gauge(
    "anabranch_db_pool_in_use", "Pooled Postgres connections in use, without those reserved to start turns."
)
POOL_SIZE = Gauge("anabranch_db_pool_size", "Postgres connections that may be used.")
DEPENDENCY_UP = Gauge("anabranch_dependency_up", "1 if a check of /readyz passes, else 0.", ["dependency"])
TASKS = Gauge("anabranch_tasks", "Tasks on the event loop.")
LOOP_LAG = Histogram(
    "anabranch_event_loop_lag_seconds", "How late the event loop ran a timer.", buckets=WAIT_BUCKETS
)

for _status in ("done", "aborted", "failed"):
    TURNS.labels(_status)
for _work in ("turn", "indexing", "search"):
    BUDGET_STOPS.labels(_work)

_labelled_orgs: set[str] = set()


def agent_label(agent: str | None, source: str | None) -> str:
    """Returns an agent's metric label. Organisations' own agents share one, as their names have no bound."""
    return OTHER_LABELS if source == "org" else agent or NO_LABEL


def org_label(org: str | None) -> str:
    """Returns an organisation's metric label. After `MAX_ORG_LABELS` different ones, the rest share one."""
    if org is None:
        return NO_LABEL
    if len(_labelled_orgs) < MAX_ORG_LABELS:
        _labelled_orgs.add(org)
    return org if org in _labelled_orgs else OTHER_LABELS
