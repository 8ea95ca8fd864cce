import { useSyncExternalStore } from "react";

export interface Route {
  view: "chat" | "notes" | "usage";
  chatId?: string | undefined;
}

export const chatAddress = (id: string) => `#/chats/${id}`;

export function replaceAddress(address: string): void {
  history.replaceState(null, "", address);
  dispatchEvent(new Event("hashchange"));
}

export function useRoute(): Route {
  const hash = useSyncExternalStore(subscribe, () => location.hash);
  if (hash === "#/notes") return { view: "notes" };
  if (hash === "#/usage") return { view: "usage" };
  return { view: "chat", chatId: /^#\/chats\/([\w-]+)$/.exec(hash)?.[1] };
}

function subscribe(listener: () => void) {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}
