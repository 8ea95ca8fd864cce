import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { Memory } from "anabranch-client";
import { withQuery } from "../lib/api.ts";
import { number } from "../lib/format.ts";
import { resource } from "../lib/queries.ts";

const NEARLY_FULL = 0.8;

/** How much of the chosen model's context window the messages on show take. */
export function MemoryBar({ chatId, model }: { chatId: string; model: string | undefined }) {
  const { data: memory } = useQuery({
    ...resource<Memory>("chats", withQuery(`/v1/chats/${chatId}/memory`, { model })),
    placeholderData: keepPreviousData,
  });
  if (!memory) return null;
  const { used, budget } = memory;
  const share = Math.min(1, used / budget);
  const detail = `This chat takes ${number(used)} of the model's ${number(budget)} tokens. Beyond that, older messages are summarised.`;
  return (
    <label className={share > NEARLY_FULL ? "memory nearly-full" : "memory"} title={detail}>
      <span>Context</span>
      <progress value={share} />
      <span aria-hidden="true">{Math.round(share * 100)}%</span>
    </label>
  );
}
