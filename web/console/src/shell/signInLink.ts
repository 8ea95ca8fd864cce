import { ChatError } from "anabranch-client";
import { get } from "../lib/api.ts";
import { apiKey } from "../lib/key.ts";
import { replaceAddress } from "../lib/route.ts";

const QUESTION =
  "This link signs you in with another key. Whoever else has that key can read what you then write or upload. " +
  "Replace your key?";

/** The sign-in link has its key in the fragment, which no server or proxy sees. This takes it out of view too. */
export async function takeKeyFromAddress(): Promise<void> {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  replaceAddress("#/");
  if (!apiKey.current || apiKey.current === key) return apiKey.put(key);
  if (!(await storedKeyIsDead()) && !confirm(QUESTION)) return;
  apiKey.put(key);
  // A fresh page holds none of the last user's drafts.
  location.reload();
}

function storedKeyIsDead(): Promise<boolean> {
  return get("/v1/me").then(
    () => false,
    (cause) => ChatError.from(cause).details.status === 401,
  );
}
