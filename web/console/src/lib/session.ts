/**
 * The key that all tabs are signed in with, and what the browser keeps for that key's user. A loaded page serves one
 * user: when any tab signs out or takes another key, the session ends and the page starts afresh.
 */

import { StoredValue, Value } from "./value.ts";

const OWNER = "anabranch.owner";
const USER_PREFIX = "anabranch.user.";

export const apiKey = new StoredValue<string | null>(localStorage, "anabranch.key", null);

/** From then on the page shows, sends and stores nothing, however long the new one takes to load. */
export const hasEnded = new Value(false);

const ending = new AbortController();
/** Fires when the session ends, to stop the requests that are under way. */
export const sessionSignal = ending.signal;

class SessionValue<T> extends StoredValue<T> {
  override put(value: T): void {
    if (!hasEnded.current) super.put(value);
  }
}

/** A value that survives a reload of this tab, but not a change of key. */
export function tabValue<T>(name: string, initial: T): StoredValue<T> {
  return new SessionValue(sessionStorage, `anabranch.${name}`, initial);
}

/** A value that all tabs share, until the key changes. */
export function userValue<T>(name: string, initial: T): StoredValue<T> {
  return new SessionValue(localStorage, USER_PREFIX + name, initial);
}

export function restartWhenKeyChanges(): void {
  let last = apiKey.current;
  apiKey.subscribe(() => {
    if (hasEnded.current) return;
    if (last && last !== apiKey.current) return endSession();
    last = apiKey.current;
    sessionStorage.setItem(OWNER, ownerMark());
  });
}

function endSession(): void {
  hasEnded.put(true);
  ending.abort();
  sessionStorage.clear();
  for (const name of Object.keys(localStorage))
    if (name.startsWith(USER_PREFIX)) localStorage.removeItem(name);
  // Only a share's address means the same to the next user.
  if (location.hash.startsWith("#/shared/")) location.reload();
  else location.replace(location.pathname);
}

/** Has the browser ask before it leaves the page while `isBusy`. It never holds up the end of a session. */
export function warnBeforeLeaving(isBusy: () => boolean): void {
  addEventListener("beforeunload", (event) => {
    if (!hasEnded.current && isBusy()) event.preventDefault();
  });
}

/** A short hash tells one key from another, and is of no use to anyone who finds it. */
function ownerMark(): string {
  return String([...(apiKey.current ?? "")].reduce((hash, each) => (hash * 31 + each.charCodeAt(0)) | 0, 0));
}

// The key may have changed while this tab was closed, or on another site.
if (sessionStorage.getItem(OWNER) !== ownerMark()) {
  sessionStorage.clear();
  sessionStorage.setItem(OWNER, ownerMark());
}
