/**
 * What the first load knows of a sign-in through the identity service. Its tokens change every few minutes, so
 * `apiKey` holds a mark of the user in their place, and the tokens are stored under that mark.
 */

import { apiKey } from "../lib/session.ts";
import { StoredValue, Value } from "../lib/value.ts";

// No key has a space.
export const MARK_PREFIX = "oidc ";
const STORAGE_PREFIX = "anabranch.tokens.";

export const isMark = (key: string | null) => Boolean(key?.startsWith(MARK_PREFIX));
export const databaseOf = (mark: string) => STORAGE_PREFIX + mark;

/** The service still knows a user who has signed out here, so it must be told to ask who is there. */
export const hasSignedOut = new StoredValue(localStorage, "anabranch.signedOut", false);

/** Why the sign-in that led back to this page has failed. */
export const signInFailure = new Value<unknown>(null);

/** What goes after `Bearer`: the key itself, or a token that has not expired. */
export async function bearerOf(key: string | null): Promise<string | null> {
  return key && isMark(key) ? (await import("./oidc.ts")).accessToken(key) : key;
}

/** Completes a sign-in if the identity service has just sent the browser back. */
export async function finishSignIn(): Promise<void> {
  const reply = new URLSearchParams(location.search);
  if (!reply.has("state") || !(reply.has("code") || reply.has("error"))) return;
  const address = location.href;
  history.replaceState(null, "", location.pathname);
  try {
    await (await import("./oidc.ts")).takeReply(address);
  } catch (cause) {
    signInFailure.put(cause);
  }
}

/** Erases the tokens of whoever was signed in before. A page starts afresh after each sign-out, and calls this. */
export async function forgetOthersTokens(): Promise<void> {
  for (const { name } of await indexedDB.databases()) {
    if (!name?.startsWith(STORAGE_PREFIX) || name === databaseOf(apiKey.current ?? "")) continue;
    if (!apiKey.current) hasSignedOut.put(true);
    indexedDB.deleteDatabase(name);
  }
}
