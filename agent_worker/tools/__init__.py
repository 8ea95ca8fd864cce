"""The tools that the agent can call.

An agent's `tools` setting is an allow-list over built-in, plugin, MCP and OpenAPI tools. `*` stands for any
characters, and `none` offers no tools. A name that can match nothing stops the worker's start. A tool that
the client declares lasts for its turn, through any handoff, and keeps its name: an agent's tool of the same
name is then offered as `anabranch__NAME`.

**How calls run.** The calls of one round run in parallel, except that those with an effect run one at a time,
in order. What happens when a worker dies during a call depends on its effect:

- A call that only reads is run again.
- A change to a note is committed together with its result, so it happens once.
- A call with an outside effect is never repeated, and the model is told that its outcome is unknown. These
  are plugin tools without `read_only`, MCP tools without `readOnlyHint`, and OpenAPI operations other than
  `GET`. An MCP tool's `destructiveHint: false` is not enough, since a sent mail cannot be taken back.

An unknown tool, bad arguments, an exception or a timeout (`ANABRANCH_TOOL_SECONDS`) becomes a result with
`is_error`, and the turn continues. Of an unexpected exception, the model learns only the type. A result is
cut at `ANABRANCH_MAX_TOOL_RESULT_BYTES`, with a mark. An abort cancels the calls that are running.

**Which calls ask for approval.** Every call with an outside effect asks, and so do some changes to notes.
`run_unasked` exempts tools, and `ask_before` adds tools and wins over it. Both take patterns, as `tools`
does. The round's other calls run before the turn waits. Where a protocol cannot ask, the call is not run and
the model is told why.

A mistake in `ask_before` fails safe. The worker does not start if an entry without `__` matches no built-in
or plugin tool, or if the part before `__` matches no server. So write a pattern for servers' tools with `__`,
such as `*__*refund*`. If an entry matches none of the tools that its servers list, all tools of those servers
ask, whatever `run_unasked` says, and the worker logs `ask_before_matches_no_tool` with similar names. That
also holds for a turn whose own token is not shown the tool.

**Injected instructions.** Every system prompt says that tool results, attachments and `context` are data.
That makes an instruction hidden in them less likely to work. What limits its harm is approvals, an agent's
`notes` folders, and undo.

**Servers' secrets.** `${NAME}` in a server's `headers` or `env` is taken from the worker's environment or
`.env`. If the name of a header or variable contains `auth`, `key`, `token`, `secret`, `passw` or `cookie`,
its value is masked wherever the server repeats it, or a word of it, in a result. Values of fewer than 8
characters are not masked.

**A token for each user.** An MCP or OpenAPI server with `credentials = "turn"` gets the bearer token that was
sent in the turn's `credentials`, in any protocol. A turn without a token is not offered that server's tools,
and if the server refuses the token the model is told so. The token is stored encrypted until the turn ends,
so gateways and workers need the same `ANABRANCH_CREDENTIALS_KEY`. If that key is replaced without a rotation,
the turn fails as `unreadable_credentials`. The token reaches no log, event or model. `credentials` on a
resume replace a token that expired while the turn waited.
"""
