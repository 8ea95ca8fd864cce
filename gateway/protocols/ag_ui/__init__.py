"""AG-UI 1.0, the protocol between agents and front ends such as CopilotKit, at `POST /api/ag-ui`.

**Input.**

- `threadId` names the chat.
- `messages` are matched with the chat by their ids. A question that the chat already has gets a new version
  of its answer, or is edited if its text differs. A new thread starts from the list's questions and answers,
  without their tool calls.
- `system` and `developer` messages follow the agent's prompt. Unless they come from an admin, they have no
  more authority than the user's own text.
- Image and document parts become attachments. A URL is never fetched.
- `tools` are run by the client, and `state` is ignored.
- `context` goes to the model with the question, and stays with it when the answer is regenerated. A run that
  answers calls may bring a new one, which replaces it for the rest of that answer.
- `forwardedProps` may hold `toolChoice`, `agent`, `switch_agent`, `model`, `params`, `timezone`, `metadata`,
  `output_schema`, `credentials`, `on_disconnect` and `whole_list`.

**Events.** Each round is an assistant message with its calls, after a reasoning message if the model gave
any. The agent's own calls come with their results. `agent_changed` and `history_truncated` are `CUSTOM`
events. `metadata.anabranch` has `chat_id` and `turn_id` on `RUN_STARTED`, and `message_id` and `sources` on
`RUN_FINISHED`. When a worker dies, a `MESSAGES_SNAPSHOT` takes back the unfinished round's text and
reasoning, and the run continues.

**A run ends** in one of these ways:

- `success`: the answer is complete. With an `output_schema`, `result` is the checked value.
- `success` with `pendingToolCallIds`: the model called the client's tools. The next run adds a `tool` message
  for each.
- `interrupt`: a call needs approval. The next run has
  `resume: [{interruptId, status: "resolved", payload: {approved, reason?}}]`. The status `cancelled` denies
  the call.
- `cancelled`: the turn was aborted, as it is when `abortRun()` disconnects.
- `RUN_ERROR`: the turn failed.

The next run must answer all the open calls, or ask a new question, which ends the wait. The model is given
any results that come with that question. If the thread is not waiting, a run that only answers Anabranch's
calls gets 409.

**`toolChoice`** holds for one run, in which the agent's own tools are not offered. It is `"none"`,
`"required"` for any of the run's `tools`, or `{type: "function", function: {name}}`. A run that chooses
`copilotkitSuggest` is CopilotKit asking for suggestions. It has a chat of its own, which is erased when the
run ends, and it counts towards limits and usage.

**Calls that the client makes by itself,** as with CopilotKit's `runTool`, are stored under new call ids as
the start of the answer to the question next to them. If there is none, the chat gets the question
`[The application has run a tool. Go on from its result.]`. A call is left out if it has no result, is a
handoff, or has a name that no tool could have.
"""
