import { replaceAddress } from "./route.ts";
import { Value } from "./value.ts";

export const apiKey = new Value<string | null>(null, "anabranch.key");

/** The sign-in link has its key in the fragment, which no server or proxy sees. This takes it out of view too. */
export function takeKeyFromAddress(): void {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  replaceAddress("#/");
  apiKey.put(key);
}
