"""OpenAI's Responses API, which Open Responses specifies."""
