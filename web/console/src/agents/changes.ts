import { diffWordsWithSpace } from "diff";
import { LABELS } from "./labels.ts";
import type { Definition } from "./versions.ts";

/** Comparing two long texts that have little in common would freeze the page. */
const MOST_EDITS = 1000;

export interface Piece {
  value: string;
  added?: boolean;
  removed?: boolean;
}

/** For each key whose value differs, the two values as one text, with what was removed and added marked. */
export function changesBetween(before: Definition, after: Definition): { label: string; pieces: Piece[] }[] {
  const labels: Record<string, string> = LABELS;
  const keys = Object.keys({ ...labels, ...before, ...after }) as (keyof Definition)[];
  return keys.flatMap((key) => {
    const [old, now] = [textOf(before[key], key), textOf(after[key], key)];
    if (old === now) return [];
    const byWord = before[key] && after[key] && diffWordsWithSpace(old, now, { maxEditLength: MOST_EDITS });
    const whole = [
      { value: old, removed: true },
      { value: now, added: true },
    ];
    return [{ label: labels[key] ?? key, pieces: byWord || whole.filter(({ value }) => value) }];
  });
}

function textOf(value: unknown, key: string): string {
  if (value === undefined || value === null) return key === "prompt" ? "" : "(as its base)";
  if (Array.isArray(value)) return value.join(", ") || "(none)";
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return String(value);
}
