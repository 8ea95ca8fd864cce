/** An agent's versions, and the changes that an admin can make to them. */

import { useQuery } from "@tanstack/react-query";
import type { Agent, Body, Reply } from "anabranch-client";
import { getAll, send, withQuery } from "../lib/api.ts";
import { changed, statusOf } from "../lib/queries.ts";

export type Definition = Body<"AgentDefinition">;
export type Version = Omit<Reply<"AgentVersion">, "definition"> & { definition: Definition };

/** The organisation is empty for the agents of the users who are in none. */
export interface AgentId {
  org: string;
  name: string;
}

/** All that an agent's page knows of it. */
export interface OpenAgent extends AgentId {
  /** The organisation's agents, this one too unless it was withdrawn. */
  agents: Agent[];
  /** The newest first. One of the operator's agents has none until it is changed here. */
  versions: Version[];
  published: Version | undefined;
  draft: Version | undefined;
}

const pathOf = ({ org, name }: AgentId, rest = "") => withQuery(`/v1/agents/${name}${rest}`, { org });

export function useVersions(agent: AgentId) {
  const path = pathOf(agent, "/versions");
  return useQuery({
    queryKey: ["account", path],
    queryFn: ({ signal }) =>
      getAll<Version>(path, signal).catch((cause) => (statusOf(cause) === 404 ? [] : Promise.reject(cause))),
  });
}

/** Stores a draft, unless the agent has changed since `seen`, which is 0 for a new one. Returns its version. */
export async function saveDraft(agent: AgentId, definition: Definition, seen: number): Promise<number> {
  const path = withQuery(pathOf(agent), { draft: true });
  return (await change<Reply<"SavedAgent">>("PUT", path, definition, seen)).version;
}

export async function publish(agent: AgentId, version: number, seen: number): Promise<void> {
  await change("POST", pathOf(agent, "/publish"), { version }, seen);
}

export async function withdraw(agent: AgentId, seen: number): Promise<void> {
  await change("DELETE", pathOf(agent), undefined, seen);
}

/** The version by which the gateway can tell that nobody has published another since this page loaded. */
export const lastSeen = ({ published, draft }: OpenAgent) => (published ?? draft)?.version ?? 0;

async function change<T>(method: "PUT" | "POST" | "DELETE", path: string, body: unknown, seen: number) {
  try {
    return await send<T>(method, path, body, { "If-Match": String(seen) });
  } catch (cause) {
    if (statusOf(cause) !== 412) throw cause;
    throw new Error("Someone has just changed this agent. Look at their change, and then try again.");
  } finally {
    await changed("account");
  }
}
