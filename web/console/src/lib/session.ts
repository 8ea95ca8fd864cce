/** The key that all tabs are signed in with, and what one tab keeps for that key's user. */

import { StoredValue } from "./value.ts";

const OWNER = "anabranch.owner";

export const apiKey = new StoredValue<string | null>(localStorage, "anabranch.key", null);

/** A value that survives a reload of this tab, but not a change of key. */
export function tabValue<T>(name: string, initial: T): StoredValue<T> {
  return new StoredValue(sessionStorage, `anabranch.${name}`, initial);
}

/** Starts the page afresh when any tab signs out or takes another key, so that nothing of the last user stays. */
export function restartWhenKeyChanges(): void {
  let last = apiKey.current;
  apiKey.subscribe(() => {
    if (last && last !== apiKey.current) restart();
    last = apiKey.current;
    // Still the last user's page until it has restarted, so only an empty storage is claimed here.
    if (last && !sessionStorage.getItem(OWNER)) sessionStorage.setItem(OWNER, ownerMark());
  });
}

function restart(): void {
  // Only a share's address means the same to the next user.
  if (location.hash.startsWith("#/shared/")) location.reload();
  else location.replace(location.pathname);
}

/** The end of a key tells it from another, and is of no use to anyone who finds it. */
function ownerMark(): string {
  return apiKey.current?.slice(-6) ?? "";
}

if (sessionStorage.getItem(OWNER) !== ownerMark()) {
  sessionStorage.clear();
  sessionStorage.setItem(OWNER, ownerMark());
}
