import { request } from "anabranch-client";
import { connection } from "../lib/api.ts";
import { explain } from "../lib/problems.ts";
import { statusOf } from "../lib/queries.ts";
import { replaceAddress } from "../lib/route.ts";
import { apiKey } from "../lib/session.ts";
import { bearerOf } from "../signIn/tokens.ts";
import { confirmed } from "../ui/Prompts.tsx";
import { toast } from "../ui/toast.ts";

const WARNING =
  "This link signs you in with another key. Whoever else has that key can read what you then write or upload.";

/** The sign-in link has its key in the fragment, which no server or proxy sees. This takes it out of view too. */
export async function takeKeyFromAddress(): Promise<void> {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  replaceAddress("#/");
  const stored = apiKey.current;
  if (!stored || stored === key) return apiKey.put(key);
  try {
    if (!(await isAccepted(key))) return toast("That sign-in link does not work, so nothing has changed.");
    if (
      !(await isAccepted((await bearerOf(stored)) ?? "")) ||
      (await confirmed("Replace your key?", WARNING, "Replace"))
    )
      apiKey.put(key);
  } catch (cause) {
    toast(`${explain(cause)} Open the sign-in link again later.`);
  }
}

/** Whether the gateway takes this key. Throws if it gives no verdict. */
export async function isAccepted(key: string): Promise<boolean> {
  // No other character can be sent in a header.
  if (!/^[!-~]+$/.test(key)) return false;
  try {
    await request({ url: connection.url, headers: { Authorization: `Bearer ${key}` } }, { path: "/v1/me" });
    return true;
  } catch (cause) {
    if (statusOf(cause) === 401) return false;
    throw cause;
  }
}
