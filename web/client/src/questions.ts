/** Makes the requests of a conversation from its options. */

import { startTurn } from "./api.ts";
import { leafOf } from "./history.ts";
import { current, newId } from "./http.ts";
import type { ChatMessage, SendOptions } from "./options.ts";
import { Turn, type TurnOptions } from "./turn.ts";

/** All that holds for one question: the chat's options, with the question's own over them. */
export type Choices<Metadata> = SendOptions<Metadata> & TurnOptions;

export function choicesOf<Metadata>(
  url: string,
  options: SendOptions<Metadata>,
  overrides: SendOptions<Metadata> = {},
): Choices<Metadata> {
  return {
    ...options,
    ...overrides,
    url: url.replace(/\/api\/chat\/?$/, ""),
    headers: async () => ({ ...(await current(options.headers)), ...(await current(overrides.headers)) }),
  };
}

/** The turn that answers the last of `messages`, in the chat with this id or else in a new one. */
export function askInChat<Metadata>(
  choices: Choices<Metadata>,
  chatId: string | null,
  messages: ChatMessage<Metadata>[],
): Turn {
  return Turn.start(choices, "/v1/turns", {
    ...questionFields(choices, messages.at(-1) as ChatMessage<Metadata>),
    ...turnFields(choices),
    chat_id: chatId ?? undefined,
    parent_id: choices.ifBusy === "reject" ? leafOf(messages.slice(0, -1)) : undefined,
    private: choices.private,
  });
}

/** The turn that answers the last of `messages`, in the chat of this session. */
export function askInSession<Metadata>(
  choices: Choices<Metadata>,
  sessionId: string,
  messages: ChatMessage<Metadata>[],
): Turn {
  const { sendFullHistory, maxHistoryLength = Infinity } = choices;
  const { message, ...question } = questionFields(choices, messages.at(-1) as ChatMessage<Metadata>);
  // The last id is this dialect's idempotency key, so asking again must not reuse it.
  const history = messages
    .slice(-Math.max(1, maxHistoryLength))
    .map(({ role, content }) => ({ id: newId(), role, content }));
  return Turn.start(choices, "/api/chat", {
    ...(sendFullHistory ? { messages: history, stream: true, can_resume: true } : { message }),
    ...question,
    ...turnFields(choices),
    sessionId,
    private: choices.private,
  });
}

export function edit<Metadata>(
  choices: Choices<Metadata>,
  id: string,
  question: ChatMessage<Metadata>,
): Turn {
  const body = { ...questionFields(choices, question), ...turnFields(choices) };
  return Turn.start(choices, `/v1/messages/${id}/edit`, body);
}

/** `id` is that of an answer, or of its question. */
export function regenerate<Metadata>(choices: Choices<Metadata>, id: string): Turn {
  return Turn.start(choices, `/v1/messages/${id}/regenerate`, turnFields(choices));
}

/** Has the server hold a question until the chat's earlier turns have ended, and gives its turn's id. */
export async function hold<Metadata>(
  choices: Choices<Metadata>,
  chatId: string,
  question: ChatMessage<Metadata>,
): Promise<string> {
  // No stream yet: over HTTP/1.1 a browser has only six connections to a host.
  const body = {
    ...questionFields(choices, question),
    ...turnFields(choices),
    chat_id: chatId,
    if_busy: "queue",
  };
  return (await startTurn(choices, body)).id;
}

function questionFields<Metadata>(
  { context }: Choices<Metadata>,
  { content, metadata, attachments }: ChatMessage<Metadata>,
) {
  return { message: content, context, metadata, attachments: attachments?.map(({ id }) => id) };
}

function turnFields<Metadata>(choices: Choices<Metadata>): object {
  const { agent, model, params, timezone, tools, outputSchema, ifBusy = "interrupt" } = choices;
  return {
    ...{ agent, model, params, timezone },
    tools: tools?.map(({ name, description, parameters }) => ({ name, description, parameters })),
    switch_agent: choices.switchAgent,
    output_schema: outputSchema,
    if_busy: ifBusy,
    // Stop is a request of its own, so a lost connection need not end the turn.
    on_disconnect: "continue",
  };
}
