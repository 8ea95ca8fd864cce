/** Questions that are sent while an answer runs. The gateway holds them, so they outlast this page. */

import { useQuery } from "@tanstack/react-query";
import { abortTurn, type Body, type Reply, startTurn } from "anabranch-client";
import { connection, get, type Page } from "../lib/api.ts";
import { changed, resource } from "../lib/queries.ts";
import { Value } from "../lib/value.ts";
import { toast } from "../ui/toast.ts";
import { fieldsOf, type Question, returnToDraft } from "./drafts.ts";

export type HeldTurn = Reply<"HeldTurn">;

type Choices = Pick<Body<"TurnCreate">, "agent" | "switch_agent" | "model">;

interface Unconfirmed {
  chatId: string;
  question: Question;
}

/** The questions that are on their way to the gateway, oldest first. */
export const unconfirmed = new Value<Unconfirmed[]>([]);
let lastRequest: Promise<unknown> = Promise.resolve();

// A question is not sent late without the user, so it is soon given back.
const brief = () => ({ ...connection, maxRetries: 2 });

addEventListener("pagehide", () => {
  for (const { chatId, question } of unconfirmed.current.toReversed())
    returnToDraft({ id: chatId }, question);
});

/** A chat holds turns only behind a live one, so an idle chat is not asked. */
export function useHeldTurns(chatId: string | undefined, live: boolean): HeldTurn[] {
  const { data } = useQuery({
    ...resource<Page<HeldTurn>>("chats", `/v1/chats/${chatId}/held-turns`),
    enabled: (query) => chatId !== undefined && (live || Boolean(query.state.data?.items.length)),
  });
  return data?.items ?? [];
}

/** Has the gateway hold a question. If it will not, the question goes back to the draft. */
export async function enqueue(chatId: string, question: Question, choices: Choices): Promise<void> {
  const entry = { chatId, question };
  const body = { ...choices, ...fieldsOf(question), chat_id: chatId, if_busy: "queue" };
  unconfirmed.put([...unconfirmed.current, entry]);
  // Each waits for the one before it, so that the gateway gets them in order.
  const request = Promise.allSettled([lastRequest]).then(() => startTurn(brief(), body));
  lastRequest = request;
  try {
    await request;
  } catch (cause) {
    returnToDraft({ id: chatId }, question);
    throw cause;
  } finally {
    unconfirmed.put(unconfirmed.current.filter((each) => each !== entry));
  }
  await changed("chats");
}

/** Runs `end`, which makes the gateway drop the chat's held turns, and gives their questions back to the draft. */
export async function savingHeldTurns(chatId: string, end: () => Promise<unknown>): Promise<void> {
  await Promise.allSettled([lastRequest]);
  const { items } = await get<Page<HeldTurn>>(`/v1/chats/${chatId}/held-turns`);
  await end();
  for (const { message, attachments } of items.toReversed())
    returnToDraft({ id: chatId }, { text: message, attachments });
}

/** Ends a held turn, and gives its question back to the draft. */
export async function takeBack(chatId: string, { id, message, attachments }: HeldTurn): Promise<void> {
  const { result } = await abortTurn(brief(), id);
  if (result?.message_id)
    toast("That message had already been sent. Its answer is stopped, if it had not ended.");
  else returnToDraft({ id: chatId }, { text: message, attachments });
  await changed("chats");
}
