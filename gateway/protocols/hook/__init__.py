"""`POST /api/chat`, for the plain `useChat` hooks that front ends write themselves.

With `{message, sessionId?}`, the events, errors and `Idempotency-Key` are those of `POST /v1/turns`, and the
model forgets a turn that was stopped.

With `{messages, sessionId?}`, send the last message or the whole list. Append the `content` of each `text`
chunk. Merge the `data` of each `annotation` chunk, one level deep, into the message's metadata. `[DONE]`
comes last. The annotations hold:

- at the start: `turn_id`, `chat_id`, `session_id`, `user_message_id`, `agent`, `model` and the `status`
  `running`;
- as they grow: `reasoning`, `sources` and `tools`. Each tool call has `id`, `name`, `arguments`, `round`,
  `status`, `duration_ms` and the first 1,000 bytes of its `content`;
- at the end: `status` (`done`, `aborted` or `failed`), `message_id`, `finish_reason`, `usage`, `memory`,
  `error`, `messages_left_out` and `citations`.

The `id` of the last user message makes a request safe to repeat, and need only be unique within its chat. If
the active path has that id with the same text, the same turn is streamed from its start; an aborted one gives
only its status. If it has that id with other text, the request is an edit.

Some hooks take their own Stop for a failure, and send again. So a question is also a repeat if it has the
text and the id, or the lack of an id, of a turn that is running or was stopped in the last 10 seconds. That
does not apply if the list shows the question being asked a second time.

Such a hook cannot ask for approval, so a call that needs one is not run, and `tools` is ignored. Send
`"can_resume": true` if your page decides calls itself, through `GET /v1/turns/{id}` and
`POST /v1/turns/{id}/resume`.

Since these hooks do not read an error's body, a failed turn or a refusal for a limit is a 200 with a line
`[Error: …]` and an `error` annotation. Other refusals keep their status. So does a body over
`ANABRANCH_MAX_BODY_BYTES` or `ANABRANCH_MAX_JSON_VALUES`, which is refused before its protocol is known.
"""
