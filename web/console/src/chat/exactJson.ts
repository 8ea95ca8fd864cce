/** JSON for a person who must approve it: no number is rounded, and no character hides. */

import { type Chunk, parseChunk } from "anabranch-client";

const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };

/** Characters that draw nothing, or that change the order in which their neighbours are drawn. */
const HIDDEN = /[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Zl}\p{Zp}\u007f-\u009f]/gu;

/** Reads a turn's event, with the arguments of the calls that it waits for as they were written. */
export function parseChunkExactly(data: string): Chunk | null {
  const chunk = parseChunk(data);
  return chunk?.type === "turn_waiting" ? (parseExactly(data) as Chunk) : chunk;
}

/** Keeps the digits of each number, where the browser can. A long id would otherwise show as another. */
function parseExactly(text: string): unknown {
  return JSON.parse(text, (_, value, context?: { source: string }) =>
    typeof value === "number" && context && rawJSON ? rawJSON(context.source) : value,
  );
}

export function showExactly(value: unknown): string {
  return JSON.stringify(value, null, 2).replace(HIDDEN, (hidden) => hidden.split("").map(escaped).join(""));
}

function escaped(codeUnit: string): string {
  return `\\u${codeUnit.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
