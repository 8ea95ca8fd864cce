"""The models' APIs, a folder each: `request.py` writes messages, `reply.py` reads, `client.py` calls.
The folders share `writing.py` for requests, `reading.py` for replies, and `remote.py` for the call itself.

Anabranch speaks three APIs, and a model's `api` chooses one. `responses` is the default at `api.openai.com`
and its regions, and at Azure for an `id` that begins with `gpt-5` to `gpt-9`. `anthropic` is the default at
`api.anthropic.com`, and `chat` everywhere else. Behind a proxy, set `api` and `provider` yourself.
`extra_body` is sent as it is, so write it for the model's API.

No hosted model has been run. llama.cpp's `llama-server` has been run for real. Requests to OpenAI's Responses
API and to Anthropic are checked by a local server against the official SDKs' types. The rules for other
providers rest on their documentation, their source and their users' reports.

A chat can change its model, and so its API, at any message. Each request carries the whole history, and no
API is asked to store it. The history is sent in the form that the strictest providers need: one system
message, user and assistant in turn, no empty message, and each tool call followed by its result.

Encrypted or signed reasoning is stored with its message, and goes back only to the same `id` at the same
`base_url`. If the provider refuses it, the request is sent again without any, and the chat leaves it out from
then on.

A turn's `params` are sent as follows. `extra_body` wins over them, and `ignored_params` are left out.

| Parameter | `chat` | `responses` | `anthropic` |
|---|---|---|---|
| `temperature`, `top_p` | Sent | Sent | One of them, up to Claude 4.6 and without thinking |
| The two penalties | Sent; to Gemini, not if 0 | Not sent | Not sent |
| `seed` | Sent; to Mistral as `random_seed` | Not sent | Not sent |
| `reasoning_effort` | Sent | `reasoning.effort` | `output_config.effort`, at least `low` |
| `stop` | The first four | Not sent | `stop_sequences` |
| `parallel_tool_calls` | Sent | Sent | `disable_parallel_tool_use` |

The worker enforces the last two itself, on every API. It ends the answer before its first `stop` sequence,
and with `parallel_tool_calls: false` it keeps only a reply's first call.
"""
