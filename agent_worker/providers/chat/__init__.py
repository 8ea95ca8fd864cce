"""The chat-completions API, as OpenAI and the many providers that follow it speak it."""
