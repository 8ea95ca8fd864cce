"""OpenAI's Responses API, which Open Responses specifies, at `/v1/responses`.

A response is a turn, up to its end or to the next time that it waits for its client. `previous_response_id`
names a place in a chat, so two requests that name the same one make two branches. If the first is still
running or waiting, the second gets a copy of the chat. To delete a response, delete its chat.

- A call that needs approval is an `mcp_approval_request` item. Answer it with an `mcp_approval_response`,
  together with the outputs of all that response's function calls. A built-in tool's `server_label` is
  `anabranch`.
- A request that has `mcp` tools is asked only for approvals under their labels, and so is any request from
  the OpenAI Agents SDK. To approve calls there, give the agent
  `HostedMCPTool(tool_config={"type": "mcp", "server_label": "anabranch"})`, and another for each MCP server.
- The model sees a tool in a `namespace` as `NAMESPACE__NAME`. It sees a `custom` tool as a function with one
  text argument, and is told the grammar, which is not enforced.
- An `item_reference` may stand for a message, a reasoning item or a function call in one of the user's stored
  responses.
- With `background: true` the request is answered at once, and the turn runs whether or not anyone reads it.
  `output` is empty until the response is over.
- `starting_after` resumes a stream on any gateway, for `ANABRANCH_REPLAY_SECONDS`. After that, or after
  another worker has taken over, it gets the error `stream_not_resumable`. The response can still be
  retrieved, or streamed from its start.

Long chats are summarised automatically. A client that keeps its own history can also send it, or a
`previous_response_id`, to `POST /v1/responses/compact`. It gets back the system messages and one `compaction`
item, which together stand for that history in a later `input`. This counts as a turn for limits and usage.
The item's `encrypted_content` is the summary in Base64 and is not encrypted, so protect it as you do the
conversation. If the model does not finish the summary, the request fails with 502 `model_cut_short`.
"""
