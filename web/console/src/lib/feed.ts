/** Loads a topic again when the gateway's feed tells of a change to it, from whatever device or program. */

import { type FeedEvent, followFeed } from "anabranch-client";
import { useEffect, useSyncExternalStore } from "react";
import { connection } from "./api.ts";
import { reload, type Topic } from "./queries.ts";

/** By an event's type, or else its first word. A turn's tools and an import change more than chats. */
const TOPICS: Record<string, Topic[]> = {
  turn: ["chats", "limits", "memories", "notes", "schedules", "usage"],
  chat: ["chats", "memories"],
  feedback: ["chats"],
  note: ["notes", "usage"],
  job: ["jobs", "chats", "memories", "notes", "schedules", "usage"],
  "job.changed": ["jobs"],
  // Groups decide which shared notes a user may read.
  account: ["account", "limits", "notes"],
  budget: ["limits"],
  memory: ["chats", "memories"],
  share: ["chats"],
  schedule: ["schedules"],
  org: ["logs"],
};
/** What else `org.changed` reloads, by the first word of its action. Limits decide which models a user has. */
const ACTION_TOPICS: Record<string, Topic[]> = {
  agent: ["account"],
  model: ["account"],
  key: ["people"],
  share: ["people"],
  note: ["notes"],
  user: ["account", "limits", "people"],
  org: ["account", "limits", "people"],
};
/** A burst of events, as from an import, loads a topic at most this often. */
const PAUSE_MS = 400;

const due = new Set<Topic>();
const pausing = new Set<Topic>();

/** A hidden tab hangs up, since over HTTP/1.1 all tabs share six connections to the gateway. */
export function useFeed(): void {
  const isVisible = useSyncExternalStore(onVisibilityChange, () => !document.hidden);
  useEffect(() => {
    if (!isVisible) return;
    const closing = new AbortController();
    const listener = {
      onEvent: (event: FeedEvent) => topicsOf(event).forEach(reloadSoon),
      onOpen: () => new Set([TOPICS, ACTION_TOPICS].flatMap(Object.values).flat()).forEach(reloadSoon),
    };
    // The key was refused. The account's own query then says why.
    followFeed(connection, listener, closing.signal).catch(() => reload("account"));
    return () => closing.abort();
  }, [isVisible]);
}

function topicsOf({ type, data }: FeedEvent): Topic[] {
  const firstWord = (name: unknown) => String(name).split(".")[0] ?? "";
  return [
    ...(TOPICS[type] ?? TOPICS[firstWord(type)] ?? []),
    ...(ACTION_TOPICS[firstWord(data.action)] ?? []),
  ];
}

async function reloadSoon(topic: Topic): Promise<void> {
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
