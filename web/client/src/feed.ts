/** Follows `GET /v1/events`, which tells of changes to the user's chats, turns, notes and jobs. */

import { readEvents } from "./chunks.ts";
import { ChatError } from "./errors.ts";
import { Attempt, backOff, type Connection } from "./http.ts";
import type { Reply } from "./types.ts";

/** Its `data` has ids such as `chat_id` and `turn_id`, and no text. */
export type FeedEvent = Reply<"FeedEvent">;

export interface FeedListener {
  onEvent(event: FeedEvent): void;
  /** Called at each connection. The feed has no replay, so load again what you show. */
  onOpen?(): void;
}

/** The waits between attempts stop doubling here, so that a page is live again soon after an outage. */
const MOST_DOUBLINGS = 4;

/** Reconnects until `signal` fires, and then resolves. Rejects if the gateway refuses the user. */
export async function followFeed(connection: Connection, listener: FeedListener, signal: AbortSignal) {
  const patient = { ...connection, maxRetries: Infinity };
  for (let retries = 0; !signal.aborted; retries = Math.min(retries + 1, MOST_DOUBLINGS)) {
    const attempt = new Attempt(connection, signal);
    try {
      const response = await attempt.send({ path: "/v1/events" });
      retries = 0;
      listener.onOpen?.();
      for await (const { data } of readEvents(attempt, response, () => {}))
        listener.onEvent(JSON.parse(data));
    } catch (cause) {
      const error = ChatError.from(cause);
      // Past the limit on a user's open feeds, this one gets its place when another closes.
      if (!signal.aborted && !error.transient && error.details.status !== 429) throw error;
    } finally {
      attempt.close();
    }
    // It rejects only once `signal` has fired, which ends the loop.
    await Promise.allSettled([
      backOff(patient, new ChatError("NETWORK", "The feed closed."), retries, signal),
    ]);
  }
}
