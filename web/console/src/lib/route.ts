import { useSyncExternalStore } from "react";

/** An address has the form `#/VIEW` or `#/VIEW/ID`. */
export interface Route {
  view: string;
  id: string | undefined;
}

export const chatAddress = (id: string) => `#/chats/${id}`;

export function replaceAddress(address: string): void {
  history.replaceState(null, "", address);
  dispatchEvent(new Event("hashchange"));
}

export function useRoute(): Route {
  const hash = useSyncExternalStore(subscribe, () => location.hash);
  const [, view = "chats", id] = /^#\/([\w-]+)(?:\/([\w-]+))?$/.exec(hash) ?? [];
  return { view, id };
}

function subscribe(listener: () => void) {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}
