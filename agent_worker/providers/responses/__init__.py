"""OpenAI's Responses API, used without its stored state: each request carries the whole history.

Reasoning is shown only if you ask for its summary: `extra_body = { reasoning = { summary = "auto" } }`.
Reasoning models refuse `temperature` and `top_p`, so name those in `ignored_params`.

An Azure deployment whose name does not show its model starts on `chat`. If it refuses tools there, each such
call is sent again to this API. `api = "responses"` saves the first request.
"""
