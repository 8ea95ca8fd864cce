"""The client for MCP tool servers. It is imported lazily, as the SDK takes seconds to load.

The model sees an MCP server's tool as `SERVER__TOOL`. Each call's `_meta` holds `anabranch/user_id`,
`anabranch/chat_id`, `anabranch/turn_id` and, for a user in an organisation, `anabranch/org`. The worker sets
these, and the model cannot. Take the user from there and never from an argument, since any user can have the
model call any tool on offer.

A server with a `command` is started once by each worker, and serves all users. If a server's `credentials`
are `signed` or `turn`, each turn opens its own connection and gets its own list of tools, which delays its
first token by a handshake. A waiting turn holds no connection.

**What the model gets.**

- Of a result: its text, and then its `structuredContent` as JSON unless the text repeats it. Images and audio
  are left out.
- Of the server's `instructions`: the first 8 KiB, in the system prompt, while any of its tools is on offer.
- A tool or parameter name that providers would refuse, such as `$filter`, is replaced by a plain one with a
  digest added. Events and approvals show the new name, and the server gets its own back. Names inside a
  parameter stay as they are.
- A schema with `anyOf`, `oneOf` or `allOf` at its root becomes one object with the properties of all
  branches, so the server must still check each call. An array without `items` allows any value, and a list of
  `items` becomes `prefixItems`.

A worker keeps at most `max_message_bytes` of one message, counting each JSON object or array as at least 64
bytes. A longer result is cut to the text in its first 256 KiB, and is an error if that has none. Over stdio,
other calls wait until the rest has been read and dropped.

**When a server is down,** turns run without its tools. A starting worker waits up to 10 seconds for its
servers. It then lists each one's tools every 10 seconds, which also picks up changes. When that fails, it
logs `mcp_server_down` with the cause, withdraws the tools, and reconnects or restarts the process, after
pauses that grow to 10 seconds. `HTTP 401` usually means a wrong key, and `HTTP 405` a URL that is not a
streamable HTTP endpoint. Running calls keep their connection until they end.

A 429 fails only that call, and leaves the tools on offer. If the server has forgotten the session (404), the
worker opens a new one and makes the call there, once. A process that exits during the handshake is started
again with `initialize` as its first request, which some older servers require.
"""
