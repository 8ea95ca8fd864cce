"""The protocols through which a client starts a turn and reads it.

Every protocol takes the same bearer token. Its turns are stored, limited and recorded like any other, and the
rest of the API works on its chats.

**Clients that can only append.** OpenAI's APIs, the AI SDK and plain hooks cannot take text back. So when a
worker dies, a provider's stream breaks or a fallback takes over, the model continues from the text that was
already sent. A stream that is not finished ends as a broken connection, never cleanly.

**Chats that the client names.** With the AI SDK, plain hooks and AG-UI, the client names its chat by any
string, which is private to the user. The name of a deleted chat starts a new one. `GET /v1/chats?key=NAME`
finds the chat. If the name has over 200 characters or begins with `anabranch:`, its `key` shows as a hash.

**The client's list and the stored chat.** With the AI SDK and plain hooks, the model is given the
conversation that the client shows. The list's earlier questions are looked up in the chat by id and text, or
else by text alone.

- If one of them is stored, the new question goes below the stored answer to the newest such one. If the list
  was shortened, that makes a branch.
- If none of them is stored, the question goes on a new branch, or in a new chat, that starts from the list.
- If the list has no earlier question, but the last request's list had one, the conversation was cleared. The
  question goes on a new, empty branch.
- If neither list has an earlier question, the client sends only its last message. The question goes at the
  end of the chat.

A list that is cleared after a single question looks like the last case. So use a new chat name when you clear
it, or send `"whole_list": true`. With `false`, or with the AI SDK's `message`, the chat always continues.

A start from a list takes the text of its user and assistant messages, from the first user message on, and
joins neighbouring assistant messages. Other roles are dropped, so a client cannot set a system prompt. So are
the error line and the overlong question that a refusal left in the list. More than 10,000 earlier messages
are refused.

**Also for the AI SDK and plain hooks:**

- A request that names no chat goes to the user's one standing chat.
- Disconnecting aborts the turn, and a new message interrupts a running one. Since the client still shows that
  question and its partial answer, the model remembers them. Send `"on_disconnect": "continue"` or
  `"if_busy": "reject"` to leave the turn running.
- `agent`, `switch_agent`, `model`, `params`, `timezone`, `context`, `credentials` and `metadata` are as in
  `POST /v1/turns`. Without `metadata`, the question's own is kept. Unknown fields are ignored, and the
  response is always a stream.
- Files become attachments. They may be the question's `file` or `image_url` parts. They may also be
  `{name, contentType, url}` in `experimental_attachments` or `attachments`: on the question, in the request,
  or in its `data`, `body` or `options`. The `url` is a `data:` URL, or `/v1/attachments/ID` for a file that
  you uploaded. No other URL is fetched. Since the list is sent each time, upload files first if they would
  exceed `ANABRANCH_MAX_BODY_BYTES`. A start from a list keeps the newest 20 files of its answered questions,
  less any that cannot be read.
- The client gets the line `[The answer starts again.]` and then the whole answer in three cases: Redis lost
  the turn's events during a break, the answer was repaired to fit an `output_schema`, or a hook repeated its
  request. The stored answer has no such line.
"""
