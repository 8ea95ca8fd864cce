"""The UI message stream of Vercel's AI SDK, versions 6 and 7, at `POST /api/ai-sdk`.

`sendMessage`, an edit by `messageId`, `regenerate` and `stop` all work. A transport may send `message` in
place of `messages`, and may regenerate by `messageId` alone. Each round is a step, with `reasoning`, `text`,
`tool-NAME`, `source-url` and `source-document` parts. The message's metadata has the fields that a plain hook
gets at the start and at the end.

When a turn waits, its response ends with `status: "waiting"` in the message's metadata. The SDK posts the
message back with its decisions, and the turn continues in the same message. For that, `sendAutomaticallyWhen`
must be true when `lastAssistantMessageIsCompleteWithApprovalResponses` is, or, if the client has tools,
`lastAssistantMessageIsCompleteWithToolCalls`.

- A call that needs approval is a tool part in the state `approval-requested`. Decide it with
  `addToolApprovalResponse`.
- A call to one of the body's `tools` reaches `onToolCall` once the round's approvals are decided. Answer it
  with `addToolOutput`. The result may also come with the next question: the waiting answer then ends as
  `aborted`, and the model is given the result.

Only the decisions are read from the posted message, and the arguments that run are the stored ones. Keep the
message's `metadata`, which names the turn. After a reload, `resume: true` brings back the calls that are
still open. A page that shows no approvals should send `"can_resume": false`, so that such a call is not run
and the answer continues.
"""
