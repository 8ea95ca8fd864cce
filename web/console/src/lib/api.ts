import { ChatError, type Connection, type Reply, request } from "anabranch-client";
import { bearerOf } from "../signIn/tokens.ts";
import { apiKey, sessionSignal } from "./session.ts";

/** The schema has a page for each type of item, and they differ in nothing else. */
export type Page<Item> = Omit<Reply<"ChatPage">, "items"> & { items: Item[] };

export const connection: Connection = {
  url: new URL(".", location.href).href,
  // The reader of a shared chat may have no key.
  async headers(): Promise<Record<string, string>> {
    const bearer = await bearerOf(apiKey.current);
    // The key is now the next user's, and this request is still the last one's.
    if (sessionSignal.aborted) throw new ChatError("ABORT", "You have signed out.");
    return bearer ? { Authorization: `Bearer ${bearer}` } : {};
  },
  // About a minute in all, which outlasts a gateway's restart.
  maxRetries: 8,
  retryDelayMs: 250,
};

export function get<T>(path: string, signal?: AbortSignal): Promise<T> {
  return request(connection, { path }, signal);
}

export function send<T>(
  method: "POST" | "PUT" | "PATCH" | "DELETE",
  path: string,
  body?: unknown,
  headers?: Record<string, string>,
): Promise<T> {
  return request(connection, { method, path, body, headers }, sessionSignal);
}

/** Erases a deleted chat or note for good. Returns false, and leaves it, if it is no longer deleted. */
export async function erase(path: string): Promise<boolean> {
  try {
    await send("DELETE", `${path}?purge=true&if_deleted=true`);
  } catch (cause) {
    const { code, status } = ChatError.from(cause).details;
    if (code === "precondition_failed") return false;
    // Another tab may have erased it first.
    if (status !== 404) throw cause;
  }
  return true;
}

type QueryValue = string | number | boolean | null | undefined;

/** Adds the parameters that have a value. A list repeats its name. */
export function withQuery(path: string, parameters: Record<string, QueryValue | string[]>): string {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) if (value) query.append(name, String(value));
  }
  return query.size ? `${path}${path.includes("?") ? "&" : "?"}${query}` : path;
}

/** Follows a list's cursor to its end. */
export async function getAll<Item>(path: string, signal?: AbortSignal): Promise<Item[]> {
  const items: Item[] = [];
  let cursor: string | null = null;
  do {
    const page: Page<Item> = await get(withQuery(path, { cursor }), signal);
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}
