"""Settings that limit requests, turns and users."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from shared.settings.base import KIB, MIB, SettingsGroup


class Limits(SettingsGroup):
    max_message_bytes: PositiveInt = MIB
    """Maximum size of a message, or of a chat's system prompt."""
    max_metadata_bytes: PositiveInt = 64 * KIB
    """Maximum size of a turn's `metadata`, as JSON."""
    max_context_bytes: PositiveInt = 64 * KIB
    """Maximum size of the `context` that a client sends with a user message."""
    max_schema_bytes: PositiveInt = 256 * KIB
    """Maximum size of a turn's `output_schema`, and of its client-defined `tools`, as JSON."""
    max_body_bytes: PositiveInt = 16 * MIB
    """Maximum size of a JSON request body."""
    max_json_depth: Annotated[int, Field(ge=4, le=200)] = 64
    """Maximum nesting depth of a JSON request body."""
    max_json_values: PositiveInt = 500_000
    """Maximum number of values in a JSON request body."""
    max_imported_messages: PositiveInt = 10_000
    """Maximum number of earlier messages that a compatible protocol's request may bring into a new chat."""
    max_attachments: PositiveInt = 10
    """Maximum number of attachments on one message."""
    max_attachment_bytes: PositiveInt = 20 * MIB
    """Maximum size of one attached file."""
    max_image_pixels: PositiveInt = 64_000_000
    """Maximum pixels in a decoded image attachment. Large JPEGs are decoded at 1/2, 1/4 or 1/8 scale."""
    image_memory_bytes: Annotated[int, Field(ge=128 * MIB)] = 160 * MIB
    """Memory limit of the process that scales an attached image. A gateway runs up to two at once."""
    whole_attachment_tokens: PositiveInt = 8000
    """Documents up to this many tokens are sent to the model whole. It reads longer attachments by page."""
    unused_attachment_seconds: PositiveFloat = 2 * 24 * 60 * 60
    """How long an uploaded attachment is kept when no message refers to it."""
    max_tool_result_bytes: Annotated[int, Field(ge=64)] = 32 * KIB
    """Maximum size of a tool result sent to the model. A longer one is truncated and marked as such."""
    max_rounds: PositiveInt = 12
    """Maximum rounds (a model call and its tool calls) in a turn. The last must answer without tools."""
    max_handoffs: Annotated[int, Field(ge=0)] = 4
    """Maximum handoffs between agents in one turn. After that, handoff tools are no longer offered."""
    max_sub_agents: PositiveInt = 8
    """Maximum sub-agents that one turn runs side by side. Further calls start when those have ended."""
    max_org_agents: PositiveInt = 100
    """Maximum number of agents that one organisation may have through the API."""
    max_agent_versions: PositiveInt = 10_000
    """Maximum number of versions that all of one organisation's agents may have together."""
    max_agent_bytes: PositiveInt = 128 * KIB
    """Maximum size of the definition of an organisation's agent, as JSON."""
    max_agent_bases: Annotated[int, Field(ge=1, le=8)] = 4
    """Maximum length of the chain of bases below an organisation's agent."""
    unasked_note_changes: Annotated[int, Field(ge=0)] = 5
    """How many existing notes a turn may overwrite or delete before further ones need the user's approval."""
    user_memories: Annotated[int, Field(ge=1, le=1000)] = 100
    """Maximum number of memories that one user may have."""
    max_memory_bytes: PositiveInt = KIB
    """Maximum size of one memory."""
    max_held_turns: PositiveInt = 8
    """Maximum number of turns that may wait in a chat for its current turn to end."""
    web_search_seconds: PositiveFloat = 15
    """Timeout for one web search."""
    tool_seconds: PositiveFloat = 60
    """Timeout for one tool call other than a web search."""
    tool_window_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    """Share of a model's context window that plugins' and servers' tools may take. Past it, it searches."""
    tool_search_results: PositiveInt = 5
    """Maximum number of tools that one search for tools finds."""
    max_loaded_tools: PositiveInt = 15
    """Maximum number of found tools in one model request. Those found or called last are kept."""
    hook_seconds: PositiveFloat = 10
    """Timeout for one call of a plugin's hook. A hook that takes longer blocks what it was given."""
    max_plugin_result_bytes: PositiveInt = 4 * MIB
    """A plugin's tool fails if it returns more than this, and a hook if it adds more than this to a text."""
    plugin_threads: PositiveInt = 128
    """Maximum calls of one plain (not async) plugin function that a process runs at once, stuck ones too."""
    user_plugin_threads: PositiveInt = 16
    """How many of a function's `plugin_threads` one user may have."""
    model_silence_seconds: PositiveFloat = 180
    """A model call fails if the model sends nothing for this long, before or during its reply."""
    model_thinking_seconds: PositiveFloat = 600
    """A model call fails if the model sends only keep-alives for this long, as while it thinks or is queued.

    DeepSeek may do so for 10 minutes. Keep-alives never shorten `ANABRANCH_MODEL_SILENCE_SECONDS`, and in the
    middle of an answer's text they do not extend it.
    """
    model_rest_seconds: PositiveFloat = 30
    """How long an unavailable model is skipped for its fallbacks, unless the provider sets a time."""
    model_retries: Annotated[int, Field(ge=0)] = 2
    """How many times a model call is retried after a transient error."""
    model_retry_seconds: PositiveFloat = 1
    """Delay before a model call's first retry, unless the provider sets one. It doubles with each retry."""
    turn_seconds: PositiveFloat = 30 * 60
    """Maximum running time of a turn. Time spent waiting, such as for an approval, does not count."""
    wait_seconds: PositiveFloat = 24 * 60 * 60
    """A turn is aborted after waiting this long for an approval, a client's tool or an earlier turn."""
    long_poll_seconds: PositiveFloat = 300
    """Upper limit on a request's `wait` parameter. Larger values are reduced to this."""
    queue_seconds: PositiveFloat = 60
    """A turn fails as `overloaded` if no worker has started it within this time."""
    user_live_turns: PositiveInt = 16
    """Maximum number of turns that one user may have queued or running at once."""
    user_turns_per_minute: PositiveInt = 120
    """Maximum number of turns that one user may start in any minute."""
    user_tokens_per_day: PositiveInt = 5_000_000
    """Token quota per user and UTC day for answers, summaries and paid embeddings, checked on each call."""
    user_keys: PositiveInt = 100
    """Maximum number of unexpired API keys that one user may be given through the API."""
    max_org_models: PositiveInt = 50
    """Maximum number of models that one organisation may add."""
    max_org_model_bytes: PositiveInt = 8 * KIB
    """Maximum size of the definition of an organisation's model, as JSON."""
    worker_turns: PositiveInt = 1000
    """Maximum number of turns that one worker runs at once."""
