/** Finds the tool calls that have run in a chat's other versions, where the page no longer shows them. */

import { hashKey } from "@tanstack/react-query";
import type { OpenCall, StoredMessage } from "anabranch-client";

export interface EarlierRun {
  name: string;
  arguments: unknown;
  at: string;
}

/** `tree` is the whole chat, each parent before its children. The result has the newest run first. */
export function runsOutside(tree: StoredMessage[], turnId: string): EarlierRun[] {
  const byId = new Map(tree.map((message) => [message.id, message]));
  const onPath = new Set<StoredMessage>();
  const leaf = tree.findLast((message) => message.turn_id === turnId);
  for (let message = leaf; message; message = byId.get(message.parent_id ?? "")) onPath.add(message);

  // Some providers number their calls, so an id is known only within its session, and the latest counts.
  const calls = new Map<string, Omit<EarlierRun, "at">>();
  const runs: EarlierRun[] = [];
  for (const message of tree.filter((each) => !onPath.has(each))) {
    for (const call of message.tool_calls ?? [])
      calls.set(`${message.session_id} ${call.id}`, { name: call.function, arguments: call.arguments });
    const call = calls.get(`${message.session_id} ${message.tool_call_id}`);
    if (call && message.metadata.was_run !== false) runs.unshift({ ...call, at: message.created_at });
  }
  return runs;
}

/** The run to warn of. A model words its arguments anew each time, so one with others counts too. */
export function runLike(call: OpenCall, runs: EarlierRun[]): (EarlierRun & { isSame: boolean }) | undefined {
  const ofTool = runs.filter(({ name }) => name === call.name);
  // Through JSON, since the call's own numbers are kept as they were written.
  const wanted = hashKey([JSON.parse(JSON.stringify(call.arguments))]);
  const same = ofTool.find((run) => hashKey([run.arguments]) === wanted);
  const run = same ?? ofTool[0];
  return run && { ...run, isSame: run === same };
}
