/** Loads a topic again when the gateway's feed tells of a change to it, from whatever device or program. */

import { followFeed } from "anabranch-client";
import { useEffect, useSyncExternalStore } from "react";
import { connection } from "./api.ts";
import { queryClient, reload, type Topic } from "./queries.ts";

/** By the first word of an event's type. */
const TOPICS: Record<string, Topic> = {
  turn: "chats",
  chat: "chats",
  feedback: "chats",
  note: "notes",
  job: "jobs",
  budget: "limits",
};
/** A burst of events, as from an import, loads a topic at most this often. */
const PAUSE_MS = 400;

const due = new Set<Topic>();
const pausing = new Set<Topic>();

// The feed tells of every change to a chat.
queryClient.setQueryDefaults(["chats"], { refetchInterval: false });

/** A hidden tab hangs up, since over HTTP/1.1 all tabs share six connections to the gateway. */
export function useFeed(): void {
  const isVisible = useSyncExternalStore(onVisibilityChange, () => !document.hidden);
  useEffect(() => {
    if (!isVisible) return;
    const closing = new AbortController();
    const listener = {
      onEvent: ({ type }: { type: string }) => void reloadSoon(TOPICS[type.split(".")[0] ?? ""]),
      onOpen: () => new Set(Object.values(TOPICS)).forEach(reloadSoon),
    };
    // The key was refused. The account's own query then says why.
    followFeed(connection, listener, closing.signal).catch(() => reload("account"));
    return () => closing.abort();
  }, [isVisible]);
}

async function reloadSoon(topic: Topic | undefined): Promise<void> {
  if (!topic) return;
  due.add(topic);
  if (pausing.has(topic)) return;
  pausing.add(topic);
  while (due.delete(topic)) {
    // A reload drops the loads that are under way, so on a slow line the next one waits for it.
    await Promise.all([reload(topic), new Promise((done) => setTimeout(done, PAUSE_MS))]);
  }
  pausing.delete(topic);
}

function onVisibilityChange(listener: () => void) {
  document.addEventListener("visibilitychange", listener);
  return () => document.removeEventListener("visibilitychange", listener);
}
