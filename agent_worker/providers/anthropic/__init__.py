"""Anthropic's Messages API, with its thinking blocks and its prompt cache.

The cache has three breakpoints: after the system prompt, and after the user's last two messages. In
`extra_body`, `cache_control = { type = "ephemeral", ttl = "1h" }` sets their lifetime, and `cache_control =
false` sets none.

Turn thinking on with `extra_body = { thinking = { type = "adaptive", display = "summarized" } }`. Thinking
with `budget_tokens` is left out where the API would refuse it: when a turn's `max_tokens` is within the
budget, a tool call is required, or another model began the answer.

`temperature` is capped at 1, and wins over `top_p`. `output_schema` is sent as `output_config.format`, unless
it has an object with free keys.
"""
