/**
 * Everything that is read from the gateway goes through TanStack Query, which owns loading, retry and staleness.
 * A query's key starts with its topic. Whatever changes a topic calls `changed`, and every tab loads it again.
 * Changes that were made elsewhere come through `feed.ts`.
 */

import {
  focusManager,
  keepPreviousData,
  QueryCache,
  QueryClient,
  queryOptions,
  useInfiniteQuery,
  useQuery,
} from "@tanstack/react-query";
import { ChatError } from "anabranch-client";
import { get, type Page, withQuery } from "./api.ts";

export type Topic =
  | "account"
  | "chats"
  | "jobs"
  | "limits"
  | "logs"
  | "memories"
  | "schedules"
  | "notes"
  | "people"
  | "reports"
  | "usage";

/** The feed does not tell of other people's turns, which a report sums. */
export const REPORT_POLL_MS = 60_000;
const LONGEST_RETRY_DELAY_MS = 3000;
const LONGEST_WAIT_FOR_VIEWS_MS = 2000;

export const queryClient = new QueryClient({
  defaultOptions: {
    queries: {
      retry: (_, error) => mayPass(error),
      retryDelay: (failures) => Math.min(250 * 2 ** failures, LONGEST_RETRY_DELAY_MS),
      // A gateway on this machine answers while the browser calls itself offline.
      networkMode: "always",
    },
    mutations: { networkMode: "always" },
  },
  queryCache: new QueryCache({
    onError(error, query) {
      // The key was revoked or has expired. The account's own query then leads to the sign-in page.
      if (statusOf(error) === 401 && query.queryKey[0] !== "account") void reload("account");
    },
  }),
});

// A window beside another is visible all along, so its getting the focus counts as a return too.
addEventListener("focus", () => focusManager.onFocus());

const otherTabs = new BroadcastChannel("anabranch.changes");
otherTabs.onmessage = (event: MessageEvent<Topic>) => void reload(event.data);

/** Loads a topic again in every tab. Resolves when this tab shows the change, or has had time to. */
export async function changed(topic: Topic): Promise<void> {
  otherTabs.postMessage(topic);
  await Promise.race([reload(topic), new Promise((done) => setTimeout(done, LONGEST_WAIT_FOR_VIEWS_MS))]);
}

/** Loads a topic again in this tab. A load that is under way is dropped, since it may have missed the change. */
export async function reload(topic: Topic): Promise<void> {
  await queryClient.cancelQueries({ queryKey: [topic] });
  await queryClient.invalidateQueries({ queryKey: [topic] });
}

/** The options of a query for one resource. */
export function resource<T>(topic: Topic, path: string) {
  return queryOptions({ queryKey: [topic, path], queryFn: ({ signal }) => get<T>(path, signal) });
}

export function useGet<T>(topic: Topic, path: string) {
  return useQuery(resource<T>(topic, path));
}

/** A list that grows a page at a time. When its filters change, the old items stay until the new have come. */
export function useList<Item>(topic: Topic, path: string) {
  return useInfiniteQuery({
    queryKey: [topic, path, "pages"],
    queryFn: ({ pageParam: cursor, signal }) => get<Page<Item>>(withQuery(path, { cursor }), signal),
    initialPageParam: null as string | null,
    getNextPageParam: (page) => page.next_cursor,
    select: itemsOf<Item>,
    placeholderData: keepPreviousData,
  });
}

export const statusOf = (error: unknown) => ChatError.from(error).details.status;

/** Whether the same request may well succeed a little later. */
export const mayPass = (error: unknown) => ChatError.from(error).transient || statusOf(error) === 429;

function itemsOf<Item>({ pages }: { pages: Page<Item>[] }): Item[] {
  return pages.flatMap((page) => page.items);
}
