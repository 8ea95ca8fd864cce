import { type Connection, request } from "anabranch-client";
import { apiKey } from "./key.ts";

export interface Page<Item> {
  items: Item[];
  next_cursor: string | null;
}

export const connection: Connection = {
  url: new URL(".", location.href).href,
  headers: () => ({ Authorization: `Bearer ${apiKey.current}` }),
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
): Promise<T> {
  return request(connection, { method, path, body });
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

/** Follows a list's cursor until it has `atLeast` items or there are no more. */
export async function getItems<Item>(
  path: string,
  atLeast: number,
  signal?: AbortSignal,
): Promise<Page<Item>> {
  const list = await get<Page<Item>>(path, signal);
  while (list.next_cursor && list.items.length < atLeast) {
    const page = await get<Page<Item>>(withQuery(path, { cursor: list.next_cursor }), signal);
    list.items.push(...page.items);
    list.next_cursor = page.next_cursor;
  }
  return list;
}
