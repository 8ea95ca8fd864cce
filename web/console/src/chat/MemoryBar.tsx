import type { Memory } from "anabranch-client";
import { number } from "../lib/format.ts";

const NEARLY_FULL = 0.8;

export function MemoryBar({ memory: { used, budget } }: { memory: Memory }) {
  const share = Math.min(1, used / budget);
  const detail = `${number(used)} of ${number(budget)} tokens. Beyond that, older messages are summarised.`;
  return (
    <label className={share > NEARLY_FULL ? "memory nearly-full" : "memory"} title={detail}>
      <span>Memory</span>
      <progress value={share} />
      <span aria-hidden="true">{Math.round(share * 100)}%</span>
    </label>
  );
}
