import { explain } from "../lib/problems.ts";
import { Value } from "../lib/value.ts";

export interface Toast {
  text: string;
  action?: { label: string; run: () => unknown };
}

export const shownToast = new Value<Toast | null>(null);

export function toast(text: string, action?: Toast["action"]): void {
  shownToast.put({ text, action });
}

/** Waits for what the user asked for, and shows why if it fails. */
export async function attempt(outcome: Promise<unknown>): Promise<void> {
  try {
    await outcome;
  } catch (cause) {
    toast(explain(cause));
  }
}
