"""OpenAI's Responses API, used without its stored state: each request carries the whole history."""
