"""OpenAI's Chat Completions and Responses APIs, with `/v1` as the base URL.

An answer has one extra field, `anabranch: {chat_id, turn_id, sources}`. That also has `messages_left_out` if
a summary failed and the model did not get the oldest messages. Reasoning is sent as `reasoning_content`, or
as a reasoning item's summary. Usage covers every model call of the response. Disconnecting aborts the turn,
unless it runs in the background.

**Request fields.**

- `model` is an agent, or a model for the agent `default`. If both have the name, it is the agent.
- `agent`, `switch_agent`, `timezone` and `credentials` are as in `POST /v1/turns`; send them in `extra_body`.
  With `agent`, `model` is one of that agent's models.
- `user` and `safety_identifier` name the end user. Send one if several people share a key.
- `system` and `developer` messages and `instructions` follow the agent's prompt. If the agent has a prompt
  and the sender is not an admin, the model gets them as the user's words, so they cannot outrank it.
- An `assistant` message at the end is continued, except with a schema. The client gets only the new text, and
  the chat stores both as one message.
- Images and files, in a user's message or a tool's result, are `data:` URLs or an attachment's id as
  `file_id`. No URL is fetched.
- `tools` are functions that the client runs. The agent's own tools run without the client seeing them.
  OpenAI's hosted tools, such as `web_search` and `mcp`, are not offered to the model.
- `tool_choice: "none"` offers no tool, not even the agent's. `required` and a named function are enforced
  where the provider can, for this request only.
- With `response_format` or `text.format`, the answer is checked against the schema and repaired once. So a
  stream sends it in one piece, at the end.
- `temperature`, `top_p`, the penalties, the token limits, `stop`, `seed`, `parallel_tool_calls` and the
  reasoning effort are passed to the model, as far as it supports them.
- `max_tool_calls` limits how often the agent's own tools run for one response. A further call is not run, and
  the model is told so. With 0 they are not offered.
- `metadata` is kept as the messages' `custom_data`.
- `n` above 1, `logprobs`, `top_logprobs`, `logit_bias`, `audio`, `functions`, `conversation` and `prompt` are
  refused as `unsupported_parameter`. Any other field is ignored.

The client always sees its own names for its tools. The model sees a client's `transfer_to_NAME` as
`_transfer_to_NAME`, since handoffs have such names. If the client and the agent each have a tool of one name,
the model sees the agent's as `anabranch__NAME`.

**Which chat a request goes to.** A client that sends its whole history names no chat, so the history is
looked up. In every case the model sees what was sent.

- If the history leads to an answer that this end user was given, the request continues from that answer, in
  its chat. Anything already stored below it stays as another version. If that chat has a running or waiting
  turn, the request gets a copy of the chat, so that parallel requests do not stop each other.
- If it ends with the results of the calls that a turn is waiting for, that turn continues with the request's
  tools and settings. If the request names another agent or model, a new version of the answer begins with
  those calls and results.
- If it has those results and then a question, the question goes to that turn's chat. The turn ends as
  `aborted`, but the model remembers it and the results.
- Any other history, such as a first question or a list whose start was cut off, starts a new chat.

White space and `<think>` blocks in answers are ignored in the comparison. The history's newest 8 answers are
looked for, each among the user's newest 64 chats with the same history.

A chat holds results of the agent's own tools, which must never reach another person behind the same key. So a
history also starts a new chat if it fails one of these rules:

1. `user`, `safety_identifier` and `credentials` must be those that the chat was sent with. A renewed token in
   `credentials` therefore starts a new chat.
2. If several chats fit, exactly one must have the same system messages. Dates and times in them are ignored.
3. If none of those three fields is sent, a history with other system messages continues only a chat that has
   no unseen results. There must also be fewer than 64 chats with that history.

Each request has the whole of `ANABRANCH_MAX_ROUNDS`, so a framework may call its own tools any number of
times for one question. `ANABRANCH_TURN_SECONDS` counts the running time of all those requests together. A
call that gets no result is given up after `ANABRANCH_WAIT_SECONDS`.

**`store: false`** gives the turn a chat of its own, which is erased with its attachments and events before
the response ends. If nobody reads the turn to its end, that takes up to twice `ANABRANCH_LEASE_SECONDS` more.
A turn that is waiting has not ended, and is stored until it has. Usage reports keep the token counts, and
notes that the agent wrote stay.

**Retries.** OpenAI's SDKs mark a repeated request with `X-Stainless-Retry-Count`. Such a request is compared
with equal ones whose turns are live, or ended in the last two minutes. If the earlier turn is still running,
or ran tools and finished, the retry gets its answer. If it was stopped or failed after calling tools, the
retry gets 409 `tools_already_ran`, with the `turn_id`. Any other request is answered anew, as is one whose
`store: false` turn is already erased.

**Errors** are `{"error": {"message", "type", "param", "code"}}`, with Anabranch's codes. An invalid request
gets 400, and one that a hook blocks gets 422. A failed turn gets 5xx, mostly 502, with
`X-Should-Retry: false` if a repeat is useless or would run tools again. In a stream the failure is an error
event, which the SDKs raise. A stream ends with `answer_restarted` only if Redis loses the turn's events while
the answer is interrupted. A request without a stream then simply gets the new answer.
"""
